import os
import time

import pytest
import time_machine


@pytest.fixture
def move_the_clock():
    """To a month later and to another time zone, or as told."""
    zone, trips = os.environ.get("TZ"), []

    def move(days=31.3, to="America/Los_Angeles", *, tick=True):
        os.environ["TZ"] = to
        time.tzset()
        trips.append(time_machine.travel(time.time() + days * 86_400, tick=tick))
        trips[-1].start()

    yield move
    for trip in reversed(trips):
        trip.stop()
    os.environ.pop("TZ", None)
    os.environ.update({"TZ": zone} if zone else {})
    time.tzset()
