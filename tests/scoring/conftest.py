import pytest

from benchmarks.simulated_pairs import SIMULATED_CHANGES, Simulator


@pytest.fixture(scope="package")
def simulated(data_directory, scorer):
    """A real scan and a simulated prior, with one real nodule unchanged, one grown and one new."""
    simulator = Simulator(data_directory, "LIDC-IDRI-0003", scorer.segment_nodule)
    scan, prior, sites = simulator.simulate_pair(7, implant_count=0, real_changes=SIMULATED_CHANGES)
    return scan, prior, {site.change: site for site in sites}
