"""The comparison of Xie 2017."""
