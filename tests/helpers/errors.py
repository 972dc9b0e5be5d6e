import pytest

from deepcurl.errors import DeepCurlError


def get_error_message(call, *arguments, **keywords):
    """Return the message of the one-line error that the call must raise."""
    with pytest.raises(DeepCurlError) as caught:
        call(*arguments, **keywords)
    assert "\n" not in str(caught.value)
    return str(caught.value)
