from contextlib import closing

from etils import epath

from reidjax.training.log import Log, read_scalars


def test_a_damaged_log_keeps_its_whole_lines_and_forgets_a_group(tmp_path):
    file = epath.Path(tmp_path, "metrics.jsonl")
    whole = b'{"step": 1, "a/loss": 2.5}\n{"step": 1, "test/map": 9}\n'
    file.write_bytes(whole + b'\xff\0\n[]\n{"a/loss": 1}\n{"step": "x"}\n{"step": 2, "a/lo')
    assert read_scalars(file) == {"a/loss": {1: 2.5}, "test/map": {1: 9}}
    with closing(Log(file, 2)) as log:
        log.forget("test")
        log.scalars("test", {"map": 7.0}, 2)
    assert read_scalars(file) == {"a/loss": {1: 2.5}, "test/map": {2: 7}}
