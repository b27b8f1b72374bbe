"""Writes that are interrupted, raced, or never answered."""

import contextlib
import gc
import io
import math
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfvfs
from tests.fakes import Folder
from tfvfs import RecordWriter

MIB = 1 << 20
SIZES = [100, 9 * MIB]  # One PUT, and a multipart upload.


def assert_untouched(store):
    assert store.env.read_bytes(store.uri("f")) == b"old"
    assert store.env.get_children(store.root) == ["f"]
    assert not hasattr(store, "uploads") or store.uploads() == []


@pytest.mark.parametrize("mode", ["w", "wb"])
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_in_the_block_leaves_the_old_content(store, mode, error):
    store.env.write_bytes(store.uri("f"), b"old")
    with pytest.raises(error), store.env.open(store.uri("f"), mode) as file:
        file.write("x" * 9 * MIB if mode == "w" else bytes(9 * MIB))
        raise error
    assert_untouched(store)


def test_a_wrapper_that_an_exception_closes_publishes_nothing(store):
    store.env.write_bytes(store.uri("f"), b"old")
    with (
        pytest.raises(KeyError),
        store.env.open(store.uri("f"), "wb") as raw,
        io.TextIOWrapper(raw) as text,
    ):
        text.write("half")
        raise KeyError
    assert_untouched(store)


@pytest.mark.parametrize(
    "wrap",
    [io.TextIOWrapper, io.BufferedWriter, contextlib.closing],
    ids=lambda wrap: wrap.__name__,
)
def test_a_wrappers_own_block_that_raises_publishes_nothing(store, wrap, caplog):
    store.env.write_bytes(store.uri("f"), b"old")
    with pytest.raises(KeyError), wrap(store.env.open(store.uri("f"), "wb")) as file:
        file.write("half" if wrap is io.TextIOWrapper else b"half")
        raise KeyError
    with pytest.raises(KeyError), contextlib.closing(RecordWriter(store.uri("f"), env=store.env)):
        raise KeyError
    assert_untouched(store)
    assert "was not published" in caplog.text


def test_a_wrapper_whose_block_raises_the_exception_in_hand_publishes_nothing(store):
    store.env.write_bytes(store.uri("f"), b"old")
    with pytest.raises(KeyError):
        try:
            raise KeyError
        except KeyError as error:
            with io.TextIOWrapper(store.env.open(store.uri("f"), "wb")):
                raise error
    assert_untouched(store)


def test_a_wrapper_that_is_dropped_publishes_nothing(store):
    store.env.write_bytes(store.uri("f"), b"old")
    with pytest.warns(ResourceWarning, match="never closed"):
        io.TextIOWrapper(store.env.open(store.uri("f"), "wb")).write("half")
    assert_untouched(store)


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_close_during_a_later_exception_publishes_nothing_and_a_commit_does(store, mode, caplog):
    files = {name: store.env.open(store.uri(name), mode) for name in ("except", "finally", "kept")}
    records = RecordWriter(store.uri("records"), "gzip", env=store.env)
    with pytest.raises(RuntimeError):
        try:
            raise KeyError
        except KeyError as error:
            files["except"].close()
            files["kept"].write("rescued" if mode == "w" else b"rescued")
            files["kept"].commit()
            records.commit()
            raise RuntimeError from error
        finally:
            files["finally"].close()
    assert store.env.get_children(store.root) == ["kept", "records"]
    assert store.env.read_bytes(store.uri("kept")) == b"rescued" and files["kept"].closed
    assert caplog.text.count("was not published") == 2
    files["kept"].commit()
    with pytest.raises(tfvfs.FailedPreconditionError, match="not published"):
        files["except"].commit()


def test_an_exception_that_began_before_the_open_holds_nothing_back(store):
    try:
        raise KeyError
    except KeyError:
        try:
            raise ValueError
        except ValueError:
            file = store.env.open(store.uri("f"), "w")
        file.write("whole")
        file.close()
    assert store.env.read_bytes(store.uri("f")) == b"whole"


def test_the_next_write_removes_what_a_kill_before_the_rename_left(new_store):
    store = new_store("local")
    store.env.write_bytes(store.uri("f"), b"old")
    for _ in range(2):
        store.run("""
            import os
            os.replace = lambda *_: os.kill(os.getpid(), 9)
            env.write_bytes(root + "/brand new", b"needs no rename")
            env.write_bytes(root + "/f", b"lost")
        """)
        store.env.delete_file(store.uri("brand new"))
        assert len(store.env.get_children(store.root)) == 2
    store.env.write_bytes(store.uri("f"), b"old")
    assert_untouched(store)


def test_a_save_inside_an_exception_handler_is_published(store):
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        with store.env.open(store.uri("f"), "wb") as raw, io.TextIOWrapper(raw) as text:
            text.write("rescued")
    assert store.env.read_bytes(store.uri("f")) == b"rescued"


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_dropped_writer_warns_and_leaves_the_old_content(store, mode, caplog):
    store.env.write_bytes(store.uri("f"), b"old")
    file = store.env.open(store.uri("f"), mode)
    file.write("x" * 9 * MIB if mode == "w" else bytes(9 * MIB))
    with pytest.warns(ResourceWarning, match="never closed"):
        del file
        gc.collect()
    assert "never closed" in caplog.text
    assert_untouched(store)


@pytest.mark.parametrize("kind", ["local", "minio"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_the_old_content(new_store, kind, number):
    store = new_store(kind)
    store.env.write_bytes(store.uri("f"), b"old")
    program = store.program("""
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with env.open(root + "/f", "wb") as file:
            file.write(bytes(20 << 20))
            print("writing", flush=True)
            time.sleep(100)
    """)
    with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(number)
    assert store.env.read_bytes(store.uri("f")) == b"old"
    if number == signal.SIGINT:
        assert_untouched(store)


@pytest.mark.parametrize("when", ["partNumber=2", "POST .*uploads"])
def test_ctrl_c_in_the_middle_of_a_request_leaves_no_upload(new_store, when):
    store = new_store("minio", proxied=True)
    store.put("f", b"old")
    program = store.program("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        env.write_bytes(root + "/f", bytes(20 << 20))
    """)
    interrupt = lambda _: process.send_signal(signal.SIGINT)  # noqa: E731
    store.proxy.inject(when, before=interrupt, delay=0.3)
    with subprocess.Popen(program, stderr=subprocess.PIPE) as process:
        assert b"KeyboardInterrupt" in process.stderr.read()
    while not all(request.status for request in store.proxy.requests):
        store.proxy.closing.wait(0.05)
    assert_untouched(store)


def test_a_full_disk_leaves_the_old_content_even_if_the_error_is_swallowed(new_store):
    store = new_store("local")
    store.env.write_bytes(store.uri("f"), b"old")
    result = store.run("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        file = env.open(root + "/f", "wb")
        for step in (lambda: file.write(bytes(2 << 20)), lambda: file.write(b"x"), file.close):
            try:
                step()
            except tfvfs.ResourceExhaustedError:
                print("full")
    """)
    assert result.stdout.split() == ["full"] * 3
    assert_untouched(store)


@pytest.mark.parametrize("size", SIZES)
def test_a_full_server_leaves_the_old_content(any_s3, size):
    any_s3.put("f", b"old")
    any_s3.proxy.inject("PUT", status=507, code="XMinioStorageFull")
    with pytest.raises(tfvfs.ResourceExhaustedError):
        any_s3.env.write_bytes(any_s3.uri("f"), bytes(size))
    assert_untouched(any_s3)


def test_a_part_that_is_damaged_on_the_way_is_sent_again(new_store):
    store = new_store("minio", proxied=True)

    def flip(request):
        request.body = b"\1" + request.body[1:]

    for size in SIZES:
        fault = store.proxy.inject("PUT", before=flip)
        store.env.write_bytes(store.uri("f"), bytes(size))
        assert fault.fired and store.get("f") == bytes(size)


@pytest.mark.parametrize("size", SIZES)
def test_of_writers_that_race_with_x_one_wins(store, size):
    together = threading.Barrier(3, timeout=60)

    def create(number):
        with contextlib.suppress(FileExistsError):
            with store.new_env().open(store.uri("f"), "xb") as file:
                file.write(bytes([number]) * size)
                # moto checks a condition and stores in two steps, so there they go in turn.
                together.wait()
                if store.kind == "moto":
                    with turn:
                        file.close()
            return number

    turn = threading.Lock()
    with ThreadPoolExecutor(3) as pool:
        (winner,) = filter(None, pool.map(create, [1, 2, 3]))
    assert store.env.read_bytes(store.uri("f")) == bytes([winner]) * size
    assert not hasattr(store, "uploads") or store.uploads() == []


@pytest.mark.parametrize("size", [None, *SIZES])
def test_an_appender_that_is_overtaken_at_the_last_moment_is_aborted(new_store, size):
    store = new_store("minio", proxied=True)
    if size:
        store.put("log", bytes(size))
    last_request = "POST .*uploadId" if size == SIZES[1] else "PUT"
    store.proxy.inject(last_request, before=lambda _: store.put("log", b"winner"))
    with pytest.raises(tfvfs.AbortedError), store.env.open(store.uri("log"), "ab") as file:
        file.write(b"loser")
    assert store.get("log") == b"winner" and store.uploads() == []


def test_of_racing_appends_exactly_the_acknowledged_ones_land(new_store):
    store = new_store("minio")

    def append(number):
        with contextlib.suppress(tfvfs.AbortedError):
            with store.env.open(store.uri("log"), "a") as file:
                file.write(f"{number}\n")
            return str(number)

    store.put("log", b"")
    with ThreadPoolExecutor(4) as pool:
        landed = list(filter(None, pool.map(append, range(40))))
    assert landed and sorted(store.get("log").decode().split()) == sorted(landed)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
def test_a_commit_whose_reply_is_lost_lands_once_and_succeeds(any_s3, size, mode):
    before = b"log" if mode == "ab" else b""
    if before:
        any_s3.put("f", before)
    fault = any_s3.proxy.inject("PUT" if size < MIB else "POST .*uploadId", lose_reply=True)
    with any_s3.env.open(any_s3.uri("f"), mode) as file:
        file.write(bytes(size))
    assert fault.fired and any_s3.get("f") == before + bytes(size)


def test_a_lost_refusal_is_still_a_lost_race(any_s3):
    any_s3.proxy.inject("PUT", lose_reply=True, before=lambda _: any_s3.put("f", b"same"))
    with pytest.raises(FileExistsError), any_s3.env.open(any_s3.uri("f"), "xb") as file:
        file.write(b"same")


def test_a_retried_delete_that_finds_nothing_is_fine(s3):
    s3.put("f", b"x")
    s3.proxy.inject("DELETE", lose_reply=True)
    second = s3.proxy.inject("DELETE", status=404, code="NoSuchKey")
    s3.env.delete_file(s3.uri("f"))
    assert second.fired and s3.keys() == []


def test_a_bulk_delete_that_cannot_finish_counts_what_is_left(s3):
    for name in "abc":
        s3.put(f"d/{name}", b"")
    s3.proxy.inject("POST", times=math.inf, status=503)
    with pytest.raises(tfvfs.UnavailableError) as caught:
        s3.new_env(retry_budget=0).delete_recursively(s3.uri("d"))
    assert (caught.value.undeleted_files, caught.value.undeleted_dirs) == (3, 1)


ODD = ["a#b", "a?b=1", "a*", "a[1]", "a%20b", "a+b", " a b ", "é", "e\u0301", "数据🙂", "a&<b>"]
NEIGHBOURS = ["a", "a1", "a b", "ab", "a%2520b"]


def test_odd_keys_are_used_as_typed_and_no_other_is_touched(any_s3):
    env = any_s3.env
    for name in NEIGHBOURS:
        any_s3.put(name, b"neighbour")
    for name in ODD:
        env.write_bytes(any_s3.uri(name), name.encode())
        env.copy_file(any_s3.uri(name), any_s3.uri(f"{name}.d/{name}"))
    assert any_s3.keys() == sorted([*NEIGHBOURS, *ODD, *(f"{name}.d/{name}" for name in ODD)])
    for name in ODD:
        assert env.get_children(any_s3.uri(f"{name}.d")) == [name]
        assert env.read_bytes(any_s3.uri(f"{name}.d/{name}")) == any_s3.get(name) == name.encode()
        env.delete_file(any_s3.uri(name))
        env.delete_recursively(any_s3.uri(f"{name}.d"))
    assert any_s3.keys() == sorted(NEIGHBOURS)


def test_an_object_and_a_prefix_may_share_a_name(s3):
    s3.put("p", b"object")
    s3.put("p/child", b"child")
    assert s3.env.stat(s3.uri("p")).length == 6 and s3.env.get_children(s3.uri("p")) == ["child"]
    assert s3.env.get_children(s3.root) == ["p"]
    with pytest.raises(NotADirectoryError, match="both an object and a prefix"):
        s3.env.rename_dir(s3.uri("p"), s3.uri("q"))
    s3.env.write_bytes(s3.uri("p"), b"new")
    s3.env.delete_file(s3.uri("p"))
    assert s3.keys() == ["p/child"]


def test_keys_that_an_object_hides_do_not_survive_deletion(any_s3):
    for name in ("d/p", "d/p/hidden", "q", "q/hidden"):
        any_s3.put(name, b"x")
    for name in "dq":
        any_s3.env.delete_recursively(any_s3.uri(name))
    assert any_s3.keys() == []


def test_a_rename_onto_another_spelling_of_the_same_key_keeps_it(new_store):
    store = new_store("minio")
    store.put("f", b"only copy")
    store.env.rename_file(store.uri("f"), store.uri("f").replace("/root", "//root"))
    assert store.keys() == ["f"] and store.get("f") == b"only copy"


def test_a_pattern_with_a_doubled_slash_gives_keys_that_exist(any_s3):
    any_s3.put("d/f", b"")
    assert any_s3.env.get_matching_paths(any_s3.uri("d//*")) == [any_s3.uri("d/f")]


def test_appending_through_a_driver_that_writes_in_place_keeps_the_content(tmp_path):
    class InPlace(tfvfs.Writer):
        def __init__(self, path):
            self.file = open(path, "wb")  # noqa: SIM115
            self.write, self.abort = self.file.write, self.file.close

        def commit(self):
            self.file.close()

    class Unstaged(Folder):
        def open_write(self, path, condition):
            return InPlace(tmp_path / path)

    env = tfvfs.Env()
    env.register("x", Unstaged(tmp_path))
    (tmp_path / "f").write_bytes(bytes(MIB))
    with env.open("x://f", "ab") as file:
        file.write(b"more")
    assert (tmp_path / "f").read_bytes() == bytes(MIB) + b"more"


def test_writing_to_an_open_descriptor_replaces_its_content(tmp_path):
    with open(tmp_path / "f", "w+b") as file:
        for data in (b"older", b"new"):
            tfvfs.write_bytes(f"/dev/fd/{file.fileno()}", data)
        assert file.read() == b"new"


def test_a_close_that_has_failed_fails_again(s3):
    for file in (s3.env.open(s3.uri("f"), "w"), RecordWriter(s3.uri("f"), env=s3.env)):
        s3.proxy.inject("PUT", status=403, code="AccessDenied")
        for _ in range(2):
            with pytest.raises(tfvfs.PermissionDeniedError):
                file.close()


def test_a_probe_whose_delete_fails_once_is_not_left_behind(counted):
    failed = counted.proxy.inject(r"DELETE .*\.probe", skip=1, status=503)
    with counted.env.open(counted.uri("f"), "xb") as file:
        file.write(b"content")
    assert failed.fired and counted.keys() == ["f"]
