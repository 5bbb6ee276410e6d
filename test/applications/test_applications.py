"""The two lightest applications give ONNX Runtime's answers after `install()`. scripts/test-applications runs all."""

import pytest

from compare import CannotInstallError, agrees, compare


@pytest.mark.parametrize("name", ["magika", "faster-whisper"])
def test_it_gives_onnx_runtimes_answers(name, tmp_path):
    try:
        outcomes = compare(name, tmp_path)
    except CannotInstallError as error:
        pytest.skip(str(error))
    assert len(outcomes) >= 3
    for outcome in outcomes:
        assert outcome.theirs["exact"], "the input is too plain to tell anything"
        assert agrees(name, outcome), f"{outcome.label} differs by {outcome.difference}"
    assert len(list(tmp_path.glob("models/*.atlas"))) == 1, "one artifact should serve every size"
