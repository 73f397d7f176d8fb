import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rowkit as rk
from calls import CALLS, LARGE, each_call
from support import bits, normal, run_code


def lets_other_threads_run(work):
    """Whether the main thread gets the interpreter lock while another thread repeats `work`."""
    seen, finished = threading.Event(), threading.Event()

    def repeat():
        for _ in range(2000):
            if not seen.is_set():
                work()
        finished.set()

    interval = sys.getswitchinterval()
    # The lock now changes hands only when its holder gives it up.
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=repeat)
        thread.start()
        interleaved = not finished.is_set()
        seen.set()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    return interleaved


def test_the_probe_tells_when_the_lock_is_held():
    assert not lets_other_threads_run(lambda: sum(range(1000)))


@each_call
def test_interpreter_lock_is_released(call):
    inputs = call.inputs(count=LARGE)
    assert lets_other_threads_run(lambda: call(*inputs))


def test_interpreter_lock_is_released_in_a_step(rng):
    optimizer = rk.optim.Adam(normal(rng, (LARGE, 16)))
    grad = rk.SparseRows(np.arange(LARGE), normal(rng, (LARGE, 16)), LARGE)
    assert lets_other_threads_run(lambda: optimizer.step(grad))


def test_calls_from_several_threads_at_once():
    jobs = [(call, call.inputs(count=count)) for call in CALLS.values() for count in (5, LARGE)]

    def run(job):
        call, inputs = job
        results = call(*inputs)
        rk.empty_cache()
        return hash(tuple(bits(*results)))

    expected = list(map(run, jobs))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, jobs * 3)) == expected * 3


def test_key_index_is_built_by_several_threads_at_once(rng):
    keys, values = rng.permutation(LARGE) * 3, normal(rng, (LARGE, 2))
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            table = rk.SparseRows(keys, values, 3 * LARGE)
            assert bits(*pool.map(rk.lookup, [table] * 4, [keys] * 4)) == bits(values) * 4


def test_count_can_be_set(set_threads):
    set_threads(5)
    assert rk.get_num_threads() == 5


PRINT_COUNT = "import rowkit as rk; print(rk.get_num_threads())"


def test_default_count_honours_affinity():
    allowed = os.sched_getaffinity(0)
    assert run_code(PRINT_COUNT) == [str(len(allowed))]
    assert run_code(f"import os; os.sched_setaffinity(0, [{min(allowed)}])", PRINT_COUNT) == ["1"]


@pytest.mark.parametrize("value", ["1", "1,4"])
def test_default_count_honours_omp_num_threads(value):
    assert run_code(PRINT_COUNT, env={"OMP_NUM_THREADS": value}) == ["1"]


@pytest.mark.parametrize("value", ["", "0", "many"])
def test_meaningless_omp_num_threads_is_ignored(value):
    assert run_code(PRINT_COUNT, env={"OMP_NUM_THREADS": value}) == run_code(PRINT_COUNT)


WORK = """
    import os, signal
    import numpy as np
    import rowkit as rk

    x = np.ones((4000, 1000), np.float32)

    def work():
        return (rk.add(x, x) == 2).all() and rk.lookup_grad(x, [0] * len(x), 1)[0, 0] == len(x)

    def in_child(function):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(0 if function() else 1)
        return os.waitpid(child, 0)[1] == 0
"""
FORK = "print(work(), in_child(work), in_child(lambda: work() and in_child(work)), work())"


def test_forked_child_goes_on_calling():
    assert run_code(WORK, "rk.set_num_threads(3)", FORK) == ["True"] * 4


def test_fork_while_another_thread_is_calling():
    script = """
        import threading
        done = threading.Event()

        def keep_working():
            while not done.is_set():
                work()

        thread = threading.Thread(target=keep_working)
        thread.start()
        print(all(in_child(work) for _ in range(10)))
        done.set()
    """
    assert run_code(WORK, "rk.set_num_threads(3)", script) == ["True"]


@pytest.mark.parametrize(
    "start", [("import torch", WORK), (WORK, "work(); import torch")], ids=["before", "after"]
)
def test_with_pytorch_loaded(start):
    """Its count applies until one is set here, and its pool does not hang a forked child."""
    script = """
        for count in (1, 3):
            torch.set_num_threads(count)
            print(rk.get_num_threads())
        torch.from_numpy(x).sum()
    """
    override = "rk.set_num_threads(2); print(rk.get_num_threads(), torch.get_num_threads(), work())"
    printed = run_code(*start, script, FORK, override)
    assert printed == ["1", "3", *["True"] * 4, "2", "3", "True"]


def test_no_openmp_runtime_is_loaded():
    script = r"""
        import re
        work()
        print(re.findall(r"lib[gi]?omp", open("/proc/self/maps").read()))
    """
    assert run_code(WORK, script) == ["[]"]
