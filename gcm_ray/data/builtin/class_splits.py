"""Lists the open-set benchmarks' published class splits."""

from collections.abc import Sequence

from gcm_ray.data.folds import ClassSplit

CIFAR100_OFFSET = 10  # Its labels come after CIFAR-10's.


# The CIFAR-100 "animals" of Yue et al. Number 37 is "house", and stays for comparability.
CIFAR100_POOL = (
    *(1, 2, 3, 4, 6, 7, 11, 14, 15, 18, 19, 21, 24, 26, 27, 29, 30, 31, 32, 34, 35, 36, 37, 38),
    *(42, 43, 44, 45, 46, 50, 55, 63, 64, 65, 66, 67, 72, 73, 74, 75, 77, 78, 79, 80, 88, 91),
    *(93, 95, 97, 98, 99),
)
_PLUS_10 = (
    (3, 27, 31, 36, 38, 46, 66, 72, 97, 98),
    (1, 3, 7, 11, 14, 46, 73, 79, 93, 98),
    (7, 26, 36, 42, 64, 65, 67, 77, 79, 98),
    (1, 21, 24, 29, 46, 65, 66, 77, 79, 95),
    (21, 24, 27, 36, 50, 55, 64, 75, 93, 95),
)
_PLUS_50 = tuple(tuple(c for c in CIFAR100_POOL if c != left) for left in (77, 64, 37, 7, 2))
_SIX_OF_TEN = tuple(
    ClassSplit(tuple(map(int, digits)))
    for digits in ("234678", "014679", "124678", "134678", "123578")
)


def _against_vehicles(unknowns: Sequence[Sequence[int]]) -> tuple[ClassSplit, ...]:
    return tuple(
        ClassSplit((0, 1, 8, 9), tuple(CIFAR100_OFFSET + label for label in unknown))
        for unknown in unknowns
    )


PUBLISHED_SPLITS = dict.fromkeys(("MNIST", "SVHN", "CIFAR10", "digits"), _SIX_OF_TEN)
PUBLISHED_SPLITS |= {
    "CIFAR+10": _against_vehicles(_PLUS_10),
    "CIFAR+50": _against_vehicles(_PLUS_50),
}
