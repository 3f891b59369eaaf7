"""How ONNX Runtime is set up for a station."""

import onnxruntime


def open_session(content: bytes, seldom_used: bool = False) -> onnxruntime.InferenceSession:
    """A network that is `seldom_used` gives its working memory back after each run."""
    options = onnxruntime.SessionOptions()
    # The default is a spinning thread on every core, which drains a battery.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It keeps a plan for every batch size that it has seen.
    options.enable_cpu_mem_arena = not seldom_used
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
