"""The Loss Curves tab in TensorBoard, and the HTML report."""
