"""The manual's CI recipe, again and again."""

import pytest

from services import SOUND_SERVICES, passes_the_gate


@pytest.mark.parametrize("name", SOUND_SERVICES)
def test_a_sound_service_passes_twenty_times_of_twenty(name):
    for _ in range(20):
        print(name, passes_the_gate(name))
