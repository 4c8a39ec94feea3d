"""The journal records a run's calls and their results, so that the run can be replayed or resumed.

A durable run journals every call (`durable_recorder`). An ordinary run journals only its writes (`write_recorder`).
"""
