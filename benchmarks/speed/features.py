"""Time follow-up, exports, training and evaluation at three input sizes, once each."""

from benchmarks.speed.commands import format_at_option
from benchmarks.speed.timing import format_duration, format_row, time_srrl_command

NLST_SCREEN_COUNT = 11_147


def time_prior_and_exports(inputs):
    for slice_count in (200, 600, 2000):
        scan = inputs.prepare_phantom(slice_count)
        prior = inputs.prepare_phantom(slice_count, earlier=True)
        command = ["score", scan.path, format_at_option(scan.points[0])]
        reference_seconds = min(time_srrl_command(*command) for _ in range(2))
        for option, value in {
            "--prior-scan": prior.path,
            "--dicom": inputs.work_directory / f"dicom-{slice_count}",
            "--summary": inputs.work_directory / f"summary-{slice_count}.html",
        }.items():
            yield format_row(
                f"`srrl score {option}`: {scan.label}",
                format_duration(time_srrl_command(*command, option, value)),
                f"without it {format_duration(reference_seconds)}",
            )


def time_training_and_evaluation(inputs):
    for row_count in (NLST_SCREEN_COUNT // 5, NLST_SCREEN_COUNT, NLST_SCREEN_COUNT * 10):
        cohort = inputs.write_screen_table(row_count)
        bundle = inputs.work_directory / f"bundle-{row_count}"
        seconds = time_srrl_command("train", cohort, "--out", bundle, "--test-fold", 0)
        label = f"`srrl train`, {row_count:,} screens of measurements"
        yield format_row(label, format_duration(seconds))
        report = inputs.work_directory / f"report-{row_count}"
        seconds = time_srrl_command("evaluate", cohort, "--model", bundle, "--out", report)
        yield format_row("`srrl evaluate` on the fold left out", format_duration(seconds))
