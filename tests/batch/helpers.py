import csv
import shutil

from srrl_app.cli.main import main


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_batch_command(directory, *options, table=None, output_name="scores.csv"):
    """Run the command on `directory`/nodules.csv, and return the rows that it wrote."""
    if table is not None:
        (directory / "nodules.csv").write_text(table, encoding="utf-8")
    arguments = ["batch", directory / "nodules.csv", "--out", directory / output_name, *options]
    assert main([str(argument) for argument in arguments]) == 0
    return read_rows(directory / output_name)


def copy_cubes(data_directory, directory, count):
    """Copy LIDC cubes as 0.nii.gz, 1.nii.gz..., and write two non-adjacent rows for each."""
    nodules = read_rows(data_directory / "lidc" / "nodules.csv")[:count]
    lines = ["nodule_id,scan,x,y,z,age"]
    for age in (55, 75):
        for index, row in enumerate(nodules):
            shutil.copyfile(data_directory / "lidc" / row["scan"], directory / f"{index}.nii.gz")
            lines.append(f"{index}-{age},{index}.nii.gz,{row['x']},{row['y']},{row['z']},{age}")
    (directory / "nodules.csv").write_text("\n".join(lines) + "\n")
    return nodules


def is_result_stored(nodule, directory):
    """Search the write-ahead log for the nodule, since a running batch locks the database."""
    log = (directory / "scores.csv.progress-wal").read_bytes()
    return f"[{float(nodule['x'])}, {float(nodule['y'])}".encode() in log
