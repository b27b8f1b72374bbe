import pytest

import tfvfs


def test_a_flush_of_a_small_log_is_one_request(counted):
    with counted.env.new_writable_file(counted.uri("log"), autopublish=True) as log:
        for number in range(12):
            if number == 2:  # By now the server's conditions are known.
                counted.proxy.count()
            log.append(bytes([number]) * 1000)
            log.flush()
    assert counted.proxy.count() == {"PUT": 10}
    assert counted.get("log") == b"".join(bytes([number]) * 1000 for number in range(12))


@pytest.mark.parametrize("kind, options", [("plugin", {}), ("moto", {"equal_parts": True})])
def test_a_writer_never_downloads_what_it_wrote(new_store, kind, options):
    store = new_store(kind, **options)
    store.env.write_bytes(store.uri("log"), b"earlier")
    env = store.new_env(tfvfs.CacheConfig(max_bytes=0))
    with env.new_appendable_file(store.uri("log")) as log:
        for number in range(3):
            log.append(bytes([number]) * (5 << 20))
            log.sync()
    (scheme,) = env.stats()["schemes"].values()
    assert scheme["bytes_read"] == len(b"earlier")
    written = b"".join(bytes([number]) * (5 << 20) for number in range(3))
    assert store.env.read_bytes(store.uri("log")) == b"earlier" + written


def test_a_log_that_is_opened_for_each_line_is_not_downloaded_and_keeps_its_type(s3):
    s3.put("log", b"0", ContentType="text/csv")
    for number in range(1, 5):
        with s3.env.open(s3.uri("log"), "a") as log:
            log.write(str(number))
    assert s3.proxy.count()["GET"] == 1 and s3.get("log") == b"01234"
    assert s3.client.head_object(Bucket=s3.bucket, Key="root/log")["ContentType"] == "text/csv"


@pytest.mark.parametrize("kind", ["memory", "plugin", "minio"])
def test_a_flush_never_overwrites_a_rival(new_store, kind):
    any_store = new_store(kind)
    log = any_store.env.new_writable_file(any_store.uri("log"))
    for _ in range(2):
        log.append(b"mine")
        log.sync()
    any_store.new_env().write_bytes(any_store.uri("log"), b"a rival's")
    log.append(b"more")
    with pytest.raises(tfvfs.AbortedError, match="changed or deleted meanwhile"):
        log.sync()
    assert any_store.env.read_bytes(any_store.uri("log")) == b"a rival's"
