"""What operators use: settings, TLS, commands and the sockets behind them."""
