"""Regression testing of a new run against an old one, as done by `compare`.

1. `model_pairs` selects the models to compare and loads their answer matrices.
2. `scoring_data` matches their questions and merges their gold labels.
3. `shared_requests` finds what both answered, and `paired_matrices` makes it `PairedAnswers`.
4. `differences` measures how they differ, with `accuracy_changes`, `changed_decisions` and the
   p-values of `degradation_tests`.
5. `gate` applies its table of `significance_checks` and `limit_checks` to those measurements.
"""
