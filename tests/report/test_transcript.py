"""An imported call can hold any body, and a transcript still shows it."""

import json
from collections import defaultdict

import pytest

from harness.results.transcript import entry


def passages(request, response, **answer):
    call = {"type": "CallFinished", "kind": "chat", "name": "default", "status_code": 200}
    return entry(defaultdict(lambda: None, call, request=request, response=response, **answer)).passages


@pytest.mark.parametrize("body", ["<html>", "[1]", '{"messages": [1], "choices": [1]}', '{"choices": [{"text": "a"}]}'])
def test_a_body_of_another_shape_is_shown_as_it_is(body):
    assert passages(body, body) == [("request", body), ("response 200", body)]


def test_a_script_inside_json_is_shown_as_lines_and_a_cut_reply_says_so():
    request = {"messages": [{"role": "user", "content": "Write"}]}
    shown = passages(json.dumps(request), "{}", text=json.dumps({"code": "a\nb"}), finish_reason="length")
    assert shown == [("user", "Write"), ("reply.code", "a\nb"), ("ended by", "length")]
