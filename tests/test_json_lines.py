from gleason_jax.common import json_lines


def test_a_file_cut_at_any_byte_keeps_its_whole_lines_and_takes_new_ones(tmp_path):
    path, first, second = tmp_path / "journal.jsonl", {"name": "µm\n\u2028"}, {"step": [1, 2]}
    whole = json_lines.encode(first) + json_lines.encode(second)
    for size in range(len(json_lines.encode(first)), len(whole) - 1):
        path.write_bytes(whole[:size])
        json_lines.append(path, {"step": 3})
        assert list(json_lines.read(path)) == [first, {"step": 3}]
