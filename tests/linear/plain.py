"""Likelihoods written the slow, obvious way, with one dense matrix for the whole table."""

import numpy as np


def gaussian_loglik(y, design, covariance, restricted):
    precision = np.linalg.inv(covariance)
    information = design.T @ precision @ design
    residuals = y - design @ np.linalg.solve(information, design.T @ precision @ y)
    count = len(y) - design.shape[1] * restricted
    total = count * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1] + residuals @ precision @ residuals
    return -(total + restricted * np.linalg.slogdet(information)[1]) / 2


def repaired(matrix):
    values, vectors = np.linalg.eigh(matrix)
    if values.min() > 1e-6:
        return matrix
    rebuilt = vectors @ np.diag(np.maximum(values, 1e-6)) @ vectors.T
    return rebuilt / np.sqrt(np.outer(np.diag(rebuilt), np.diag(rebuilt)))


def correlation_matrix(table, rule):
    matrix = np.zeros((len(table), len(table)))
    for rows in table.groupby("id").indices.values():
        times = table["time"].to_numpy()[rows]
        block = np.array([[1.0 if s == t else rule(abs(s - t), (s + t) / 2) for t in times] for s in times])
        matrix[np.ix_(rows, rows)] = repaired(block)
    return matrix


def same(labels):
    return np.equal.outer(np.asarray(labels), np.asarray(labels))


def differences(function, x, step=1e-5):
    return np.array([(function(x + shift) - function(x - shift)) / (2 * step) for shift in step * np.eye(len(x))])
