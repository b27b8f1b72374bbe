"""Rival writers on real servers that have no conditions."""

import pytest

from tests.api.test_publishing import publish, stored
from tests.filesystems.test_exclusion import (
    one_creator_wins_and_no_append_is_lost,
    one_saver_wins_and_all_are_listed,
)


@pytest.mark.parametrize("site", ["sftp", "ftp"], indirect=True)
def test_rival_writers_lose_nothing(site):
    one_creator_wins_and_no_append_is_lost(site.new_env, site.uri("files"))
    one_saver_wins_and_all_are_listed(site.new_env, site.uri("run"))


@pytest.mark.parametrize("site", ["sftp", "ftp", "gs", "abfs"], indirect=True)
def test_a_folder_is_published_again_and_replaced(site):
    for value in (b"1", b"2"):
        publish(site.env, site.root, {"config.json": value, "sub/w": value, value.decode(): b""})
    publish(site.env, site.root, files := {"config.json": b"3", "sub/w": b"3"}, replace=True)
    assert stored(site.other, site.direct) == files
