from tests.contract.cases import BACKENDS

# The reference is slow. Every learner is compared with it once; one of each kind takes every test.
_ON_EVERY_BACKEND = {
    *("aer", "two-phase-aelr", "baseline", "lasso", "uniform-sgd", "adaptive-moments"),
    *("ssnl", "dkm-perceptron", "ss,form=dual", "sole,kernel=rbf,classes"),
}


def pytest_collection_modifyitems(items):
    def is_repeat(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        on_slower = given.get("backend") == "reference" != BACKENDS[-1]
        is_ours = item.path.parent.name == "contract" and "case" in given
        return is_ours and on_slower and str(given["case"]) not in _ON_EVERY_BACKEND

    items[:] = [item for item in items if not is_repeat(item)]
