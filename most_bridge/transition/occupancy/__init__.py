"""Where subjects are over time: the reports of a trial, and the engines behind them."""
