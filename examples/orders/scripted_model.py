"""Stands in for a model, so that the tutorial runs offline: python scripted_model.py PORT"""

import json
import re
import sys
import threading

from harness.scripted import Said, ScriptedServer


def script(asked):
    system, question, *rest = asked.body["messages"]
    number = int(re.search(r"\d+", question["content"])[0])
    if rest:
        return f"Order {number} is {rest[-1]['content']}."
    # The tutorial needs a regression to find: unless it is told to look, it guesses at one kind of question.
    if "look" not in system["content"] and question["content"].startswith("Has"):
        return f"Yes, order {number} is shipped."
    function = {"name": "find_order", "arguments": json.dumps({"number": number})}
    call = {"id": f"call_for_order_{number}", "type": "function", "function": function}
    return Said({"content": None, "tool_calls": [call]}, "tool_calls")


with ScriptedServer(script, port=int(sys.argv[1])):
    threading.Event().wait()
