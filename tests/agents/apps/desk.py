"""What the agents of a help desk share. Nothing in this folder knows of the harness."""

import os
import uuid
from datetime import datetime

URL = os.environ["DESK_URL"]
QUESTION = "My printer is on fire. Open a ticket and tell me its id."
tickets = []


def instructions():
    return f"You run a help desk. Today is {datetime.now():%A, %B %-d, %Y}."


def open_ticket(topic: str) -> dict:
    """Opens a ticket about a topic."""
    tickets.append(str(uuid.uuid4()))
    return {"ticket": tickets[-1], "opened_at": datetime.now().astimezone().isoformat(), "topic": topic}
