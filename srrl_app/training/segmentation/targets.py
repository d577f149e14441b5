"""The targets of the outline network's heads, from the readers' ratings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from srrl_app.model.config import SIZE_HEADS


def compute_reader_targets(row: Mapping[str, Any]) -> dict[str, float]:
    """Return head targets. A label with a consensus is averaged with the readers' mean vote."""

    def parse_ratings(name: str) -> NDArray[np.float64]:
        return np.array(row[f"readers_{name}"].split(), float)

    texture, spiculation = parse_ratings("texture"), parse_ratings("spiculation")
    labels_and_votes = {
        "subsolid": (row["attenuation"] != "solid", np.clip((4.5 - texture) / 1.5, 0, 1)),
        "non_solid": (row["attenuation"] == "non-solid", texture <= 2),
        "spiculated": (row["spiculated"], np.clip((spiculation - 1.3) / 2, 0, 1)),
        "calcified": (row["calcified"], np.isin(parse_ratings("calcification"), (1, 2, 3, 5))),
        "suspicion": (row["suspicion"], parse_ratings("suspicion")),
    }
    return {
        "nodule": 1.0,
        **{name: (label + votes.mean()) / 2 for name, (label, votes) in labels_and_votes.items()},
        "lobulated": (parse_ratings("lobulation").mean() - 1) / 4,
        "poorly_defined": (5 - parse_ratings("margin").mean()) / 4,
        **{name: row[name] for name in SIZE_HEADS},
    }
