"""Every workaround for a fairseq or PyTorch version, each with its reason.

Importing a module puts its workarounds in place. Numbers are issues of facebookresearch/fairseq.
"""
