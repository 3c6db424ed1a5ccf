from benchmarks.paper.planted_units import UNITS, units_found


def test_the_count_found_follows_the_count_planted():
    few, more = units_found(2, seed=0, steps=1000), units_found(8, seed=0, steps=1000)
    assert 2 <= few <= 5
    assert 8 <= more < UNITS * 3 // 4
