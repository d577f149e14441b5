import pytest
from pythonqt import qt


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: qt.QLable(),
        lambda: qt.QLabel().setWordwrap(True),
        lambda: qt.QLabel().txet,
        lambda: setattr(qt.QLabel(), "tooltip", "text"),
        lambda: setattr(qt.QComboBox(), "count", 1),
        lambda: qt.QPushButton().connect("clickd()", print),
        lambda: qt.QTableWidget().connect("cellClicked(int)", print),
    ],
    ids=["class", "method", "getter", "setter", "read-only", "signal", "signature"],
)
def test_adapter_invalid_member_raises(misuse):
    with pytest.raises(AttributeError):
        misuse()
