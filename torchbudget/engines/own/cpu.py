"""The runs' uniform draws on the CPU, where torch's Philox would cost more than a step."""

from torchbudget.engines.host import Array, kernel, philox, uniform


@kernel
def fill_uniforms(seed: Array, step: Array, out: Array) -> None:
    n_steps, n_runs, n_slots = out.shape
    for position in range(n_steps):
        for run in range(n_runs):
            for first in range(0, n_slots, 4):
                words = philox(seed[run], step[position, run], first // 4)
                for slot in range(first, min(first + 4, n_slots)):
                    out[position, run, slot] = uniform(words[slot - first])
