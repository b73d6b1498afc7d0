"""GPU benchmarks, against rbms and against PyTorch in bfloat16 with CUDA graphs."""

from experiments.benchmarks import rbm, trainers
from experiments.benchmarks.peers import import_baselines
from experiments.benchmarks.problems import HUGE, TINY, Problem
from experiments.benchmarks.timing import Benchmark, Case

_GPU_SPEEDUP = 10  # approximate, of the peers over a CPU; it only sets the length of a call


def define_sampling(problem: Problem, num_chains: int, seconds: float) -> Benchmark:
    benchmark = rbm.define_sampling(problem, num_chains, seconds)

    def build_case() -> Case:
        case = benchmark.build_case()
        case.implementations["PyTorch, CUDA graph"] = lambda: (
            import_baselines().make_graph_sampling(
                problem.sampling_parameters[0], num_chains, case.num_operations
            )
        )
        return case

    return benchmark._replace(build_case=build_case)


def _remove_cpu_peers(benchmark: Benchmark) -> Benchmark:
    def build_case() -> Case:
        case = benchmark.build_case()
        case.implementations.pop("scikit-learn", None)
        return case

    return benchmark._replace(build_case=build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    if quick:
        benchmarks = [
            define_sampling(TINY, rbm.QUICK_NUM_CHAINS, seconds),
            rbm.define_training(TINY, "PCD-1", 100, seconds),
            trainers.define_sweep(TINY, 2, seconds),
        ]
    else:
        problem = Problem(784, 500)
        seconds *= _GPU_SPEEDUP
        benchmarks = [
            define_sampling(problem, 100, seconds),
            rbm.define_training(problem, "PCD-1", 100, seconds),
            trainers.define_sweep(problem, 64, seconds),
            rbm.define_training(problem, "PCD-25", 100, seconds),
            rbm.define_training(problem, "PCD-100", 2000, _GPU_SPEEDUP * seconds),
            define_sampling(problem, 2000, _GPU_SPEEDUP * seconds),
            define_sampling(problem, 16_384, _GPU_SPEEDUP * seconds),
            define_sampling(HUGE, 8192, _GPU_SPEEDUP**2 * seconds),
        ]
    return list(map(_remove_cpu_peers, benchmarks))
