from sartorius_cassava_datasets.graphs import join_groups


def test_a_group_is_numbered_by_its_smallest_member():
    pairs = [(5, 3), (4, 0), (6, 5), (1, 6), (2, 2), (3, 5)]
    assert join_groups(8, iter(pairs)) == [0, 1, 2, 1, 0, 1, 1, 7]
    assert join_groups(2, []) == [0, 1]
    assert join_groups(0, []) == []
