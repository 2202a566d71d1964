"""The upper triangle of the cosines' matrix. Given a threshold and each person's number of images,
it also prints the false matches."""

import sys

import numpy as np

BLOCK = 2000


def main() -> None:
    vectors = np.load("vectors.npy")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    false_matches = 0
    for top in range(0, len(vectors), BLOCK):
        for left in range(top, len(vectors), BLOCK):
            scores = vectors[top : top + BLOCK] @ vectors[left : left + BLOCK].T
            if sys.argv[1:]:
                rows, columns = np.nonzero(scores >= float(sys.argv[1]))
                shots = int(sys.argv[2])
                false_matches += int(((top + rows) // shots < (left + columns) // shots).sum())
    print(false_matches)


if __name__ == "__main__":
    main()
