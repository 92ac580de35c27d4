"""Makes the tests' files from TensorFlow again. The committed files are from TensorFlow 2.22.1."""

import contextlib
import os
import tempfile
from pathlib import Path

from keeping import keep

os.environ["XLA_FLAGS"] = "--xla_dump_to=dump --xla_dump_hlo_as_proto --xla_dump_hlo_as_text"
os.environ["TF_XLA_FLAGS"] = "--tf_xla_persistent_cache_directory=cache"
import tensorflow as tf


def training_step(inputs, width, scope):
    weights = tf.Variable(tf.ones([inputs, width])), tf.Variable(tf.ones([width, 4]))

    @tf.function(jit_compile=True)
    def step(x, y):
        with tf.GradientTape() as tape:
            with scope:
                hidden = tf.tanh(x @ weights[0])
            logits = hidden @ weights[1]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.05 * gradient)
        return loss

    return step


@tf.function(jit_compile=True)
def dyn(x, count):
    """Has a loop whose condition leaves most of its tuple unused, and a dynamic shape."""
    for index in tf.range(count):
        x = x * 2 if index % 2 == 0 else x + 1
    return tf.reduce_sum(tf.boolean_mask(x, x > 3))


def batch(size, inputs=8):
    return tf.ones([size, inputs]), tf.zeros([size], tf.int32)


def newest(ending):
    return max(Path("dump").glob(f"*{ending}"))


def main():
    step = training_step(8, 16, contextlib.nullcontext())
    step(*batch(32))
    [entry] = Path("cache").iterdir()
    keep(entry, "containers/data/tensorflow_entry.pb.xz")
    keep(newest("after_optimizations.hlo.pb"), "costs/data/tf_step.after.hlo.pb")
    keep(newest("before_optimizations.hlo.pb"), "cli/data/tf_batch32.hlo.pb.xz")
    step(*batch(20))
    keep(newest("before_optimizations.hlo.pb"), "cli/data/tf_batch20.hlo.pb.xz")

    dyn(tf.ones(4), tf.constant(3))
    keep(newest("before_optimizations.hlo.pb"), "cli/data/tf_dyn.hlo.pb.xz")
    keep(newest("before_optimizations.txt"), "cli/data/tf_dyn.txt.xz")

    stages = step.experimental_get_compiler_ir(*batch(32))
    Path("paired").write_bytes(stages(stage="optimized_hlo_proto_serialized"))
    keep("paired", "helpers/data/tf_optimized_hlo_proto.xz")

    step, arguments = training_step(256, 512, tf.name_scope("hidden")), batch(128, 256)
    step(*arguments)
    with tf.profiler.experimental.Profile("trace"):
        for _ in range(5):
            step(*arguments).numpy()
    keep(next(Path("trace").rglob("*.xplane.pb")), "cli/data/tf_trace.xplane.pb.xz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
