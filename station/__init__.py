"""An acoustic field station for frogs and toads."""

import os

# Importing onnxruntime otherwise stores a device id and starts a thread that reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
