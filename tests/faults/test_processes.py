"""Fork, exit and memory, each in a process of its own."""

import math
import random
import subprocess

import pytest

from tests.proxy import Fault

MIB = 1 << 20
DATA = "random.Random(0).randbytes(12 << 20)"


@pytest.fixture
def store(new_store):
    store = new_store("minio", proxied=True)
    store.put("f", random.Random(0).randbytes(12 * MIB))
    return store


def assert_clean(result, output):
    assert (result.returncode, result.stderr, result.stdout.split()) == (0, "", output)


def test_parent_and_children_go_on_after_forks_with_reads_in_flight(store):
    store.proxy.inject("GET", times=math.inf, delay=0.02)
    result = store.run(f"""
        import os, random, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        data = {DATA}
        env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=2 << 20), options)
        shared = env.new_random_access_file(root + "/f")
        stream = env.open(root + "/f", "rb")
        stop = threading.Event()

        def churn(seed):
            rng = random.Random(seed)
            while not stop.is_set():
                offset = rng.randrange(10 << 20)
                assert shared.read(offset, 1 << 20) == data[offset : offset + (1 << 20)]

        threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(3)]
        [thread.start() for thread in threads]
        children = []
        for step in range(4):
            for _ in range(4):  # In order, so that read-ahead is under way at the fork.
                stream.read(1 << 18)
            if (child := os.fork()) == 0:
                good = stream.read() == data[(step + 1) << 20 :]
                good &= shared.read(0, len(data)) == data
                env.write_bytes(f"{{root}}/child{{step}}", b"x")
                os._exit(0 if good else 1)
            children.append(child)
        print(stream.read() == data[4 << 20 :], *[os.waitpid(child, 0)[1] for child in children])
        stop.set()
        [thread.join() for thread in threads]
    """)
    assert_clean(result, ["True", "0", "0", "0", "0"])
    assert len(store.keys()) == 5


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_a_child_never_publishes_or_aborts_its_parents_upload(new_store, kind):
    store = new_store(kind)
    result = store.run("""
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        file = env.open(root + "/new", "wb")
        file.write(bytes(9 << 20))
        for ending in ("close", "raise", "drop", "exit", "write"):
            if (child := os.fork()) == 0:
                if ending == "close":
                    file.close()
                elif ending == "raise":
                    with file:
                        sys.exit()
                elif ending == "drop":
                    del file
                elif ending == "write":
                    try:
                        file.write(b"child")
                    except tfvfs.FailedPreconditionError:
                        print("refused")
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0 and not env.path_exists(root + "/new")
        file.write(b"end")
        file.close()
    """)
    assert_clean(result, ["refused"])
    assert store.env.read_bytes(store.uri("new")) == bytes(9 * MIB) + b"end"


def test_exit_does_not_wait_for_read_ahead(store):
    """The replies to the read-ahead never end, so a process that waited would time out."""
    beyond = lambda r: int(r.headers["range"][6:].partition("-")[0]) > MIB  # noqa: E731
    stalled = store.proxy.inject(beyond, times=math.inf, stall_after=1000)
    result = store.run("""
        import time
        env.set_configuration("s3", "timeout", 1000)
        file = env.open(root + "/f", "rb")
        for _ in range(8):
            file.read(1 << 17)
        time.sleep(0.5)
        print("done")
    """)
    assert_clean(result, ["done"])
    assert stalled.fired


def test_a_save_from_atexit_works_even_as_the_first_use(store):
    result = store.run("""
        import atexit, random
        atexit.register(lambda: env.write_bytes(root + "/saved", env.read_bytes(root + "/f")))
    """)
    assert_clean(result, [])
    assert store.get("saved") == store.get("f")


def test_a_handler_older_than_the_import_can_still_close_a_writer(store):
    *python, code = store.program("file = env.open(root + '/late', 'w'); file.write('kept')")
    code = "import atexit; atexit.register(lambda: file.close())\n" + code
    assert_clean(subprocess.run([*python, code], capture_output=True, text=True), [])
    assert store.get("late") == b"kept"


def test_a_writer_that_is_open_at_exit_is_aborted_with_a_warning(store):
    result = store.run("file = env.open(root + '/new', 'wb'); file.write(bytes(20 << 20))")
    assert result.returncode == 0 and "never closed" in result.stderr
    assert store.keys() == ["f"] and store.uploads() == []


def test_streaming_ten_times_the_cache_holds_the_cap_and_one_window(new_store):
    result = new_store("minio").run("""
        import tracemalloc
        env = tfvfs.Env(tfvfs.CacheConfig(max_bytes=32 << 20), options)
        env.path_exists(root)
        piece = bytes(range(256)) * 4096
        tracemalloc.start()
        with env.open(root + "/big", "wb") as file:
            for _ in range(320):
                file.write(bytearray(piece))
        print(tracemalloc.get_traced_memory()[1] >> 20)
        tracemalloc.reset_peak()
        with env.open(root + "/big", "rb") as file:
            assert sum(data == piece for data in iter(lambda: file.read(1 << 20), b"")) == 320
        print(tracemalloc.get_traced_memory()[1] >> 20)
    """)
    writing, reading = map(int, result.stdout.split())
    assert writing <= 112 and reading <= 32 + 72


def test_no_child_inherits_a_lock_of_openssls(new_store, request):
    """Each fork comes as new threads connect over TLS. It is a race, so --soak tries more often."""

    def hang_up_afterwards(status, headers, body):
        return status, {**headers, "Connection": "close"}, body

    store = new_store("minio", proxied=True)
    store.put("f", b"x")
    store.proxy.choose = lambda request: Fault(rewrite=hang_up_afterwards)
    result = store.run(f"""
        import os, random, signal, ssl, threading, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        stop, done, rng = threading.Event(), threading.Semaphore(0), random.Random(0)

        def read():
            env.read_bytes(root + "/f")
            done.release()
            stop.wait()  # No hook can make a fork wait for OpenSSL's clean-up of a thread.

        env.read_bytes(root + "/f")
        hung = 0
        for _ in range({request.config.getoption("soak") * 4}):
            for _ in range(2):
                threading.Thread(target=read, daemon=True).start()
            time.sleep(rng.uniform(0, 0.002))
            if (child := os.fork()) == 0:
                signal.alarm(20)
                thread = threading.Thread(target=ssl.SSLContext, args=[ssl.PROTOCOL_TLS_CLIENT])
                thread.start()
                thread.join()
                os._exit(0)
            hung += os.waitpid(child, 0)[1] != 0
            assert done.acquire(timeout=60) and done.acquire(timeout=60)
        stop.set()
        print(hung)
    """)
    assert_clean(result, ["0"])


@pytest.mark.parametrize("scheme", ["s3", "the loop"])
def test_a_fork_waits_for_a_thread_that_may_be_inside_openssl(store, scheme):
    result = store.run(f"""
        import os, ssl, threading, time, warnings
        from tfvfs.filesystems._drivers.fsspec import loop
        warnings.simplefilter("ignore", DeprecationWarning)
        entered, left = threading.Event(), threading.Event()

        def step(*arguments, handshake=ssl.SSLSocket.do_handshake):
            if not entered.is_set():
                entered.set()
                time.sleep(0.1)
                left.set()
            if arguments:
                handshake(*arguments)

        async def nothing():
            pass

        if {scheme!r} == "s3":
            ssl.SSLSocket.do_handshake = step
            threading.Thread(target=env.stat, args=[root + "/f"]).start()
        else:
            loop.current().call_soon_threadsafe(step)
        entered.wait()
        if (child := os.fork()) == 0:
            env.stat(root + "/f"), loop.run(nothing())
            os._exit(0 if left.is_set() else 1)
        print(os.waitpid(child, 0)[1], env.stat(root + "/f").length >> 20, loop.run(nothing()))
    """)
    assert_clean(result, ["0", "12", "None"])


def test_a_stuck_connection_or_an_interrupt_does_not_spoil_later_forks(new_store):
    result = new_store("local").run("""
        import os, signal, threading, time, warnings
        from tfvfs._system import forking, no_fork
        warnings.simplefilter("ignore", DeprecationWarning)
        entered, waits = threading.Event(), []

        def connect():
            with no_fork():
                entered.set()
                threading.Event().wait()

        def fork():
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)

        def interrupted(seconds):
            time.sleep = sleep
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, signal.default_int_handler)
        forking._LONGEST_STAY, sleep = 3, time.sleep
        threading.Thread(target=connect, daemon=True).start()
        entered.wait()
        time.sleep = interrupted
        try:
            fork()
            sleep(60)
        except KeyboardInterrupt:
            print("interrupted")
        fork()
        time.sleep = lambda seconds: waits.append(seconds)
        fork()
        entered.clear()
        threading.Thread(target=connect, daemon=True).start()
        print(entered.wait(60), len(waits))
    """)
    assert_clean(result, ["interrupted", "True", "0"])


@pytest.mark.parametrize("is_late", [False, True])
def test_a_child_can_use_a_module_that_a_save_was_importing(new_store, tmp_path, is_late):
    (tmp_path / "slow.py").write_text(
        "import __main__, time\n__main__.began.set()\ntime.sleep(0.3)\nvalue = 7\n"
    )
    result = new_store("local").run(f"""
        import os, signal, sys, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sys.path.append({str(tmp_path)!r})
        asked, began = threading.Event(), threading.Event()

        def begin():
            asked.set()
            began.wait()

        if {is_late}:
            os.register_at_fork(before=begin)  # An earlier hook runs later.

        class Late(tfvfs.Env):
            def publish(self, *arguments):
                asked.wait()
                import slow
                super().publish(*arguments)

        with tfvfs.Run(root, env=Late()) as run:
            run.save(1, {{}})
            if not {is_late}:
                begin()
            if (child := os.fork()) == 0:
                signal.alarm(20)
                import slow
                os._exit(slow.value)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    assert_clean(result, ["7"])
