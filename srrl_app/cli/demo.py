"""`srrl demo`: score and search a generated phantom, then serve it for the viewer."""

import argparse
import tempfile
from pathlib import Path

from srrl_app.cli.serve import read_secret
lazy from srrl_app.cli.score_table import format_score_table
lazy from srrl_app.export.report import build_report
lazy from srrl_app.scan.opening import open_scan
lazy from srrl_app.scan.phantom import write_phantom
lazy from srrl_app.scoring.exam.model import ExamOptions
lazy from srrl_app.scoring.result import Query
lazy from srrl_app.scoring.scorer import Scorer
lazy from srrl_app.server import runner
lazy from srrl_app.server.settings import Settings
lazy from srrl_app.server.viewer import installation
lazy from srrl_app.server.viewer.pages import build_study_url
lazy from srrl_app.server.worklist.searcher import Searcher, SearchTask

_INSTALL_HINT = "The viewer is not installed yet: run `srrl install-viewer` in another terminal.\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")


def run(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="srrl-demo-") as directory:
        studies = Path(directory) / "studies"
        settings = Settings(
            studies=studies,
            port=arguments.port,
            token=read_secret(arguments, "token"),
            data_directory=Path(directory) / "data",
        )
        print("Generating a chest phantom, and the same phantom a year earlier...", flush=True)
        phantom = write_phantom(studies / "today")
        write_phantom(studies / "a-year-earlier", earlier=True)

        scan, scorer = open_scan(phantom.directory), Scorer.load()
        point = phantom.nodules[0].point_lps_mm
        print(f"\n$ srrl score {phantom.directory} --at={','.join(f'{mm:g}' for mm in point)}")
        results = scorer.score(scan, [Query(point)])
        print(
            format_score_table(build_report(results, scorer.model_info, scan, None, ExamOptions()))
        )

        print("\nSearching the phantom, and comparing it with the earlier one...", flush=True)
        Searcher(settings, scorer).run_task(SearchTask(phantom.series_uid))

        header = scan.read_dicom_headers()[round(scan.geometry.lps_to_index(point)[2])]

        def format_banner(server_url: str) -> str:
            url = build_study_url(server_url, phantom.study_uid, header.SOPInstanceUID)
            hint = "" if installation.is_installed() else _INSTALL_HINT
            return (
                f"\n{hint}Open this address to review the candidates. The worklist is at "
                f"{server_url}/ and Ctrl+C ends the demo.\n{url}"
            )

        runner.run_server(settings, format_banner)
