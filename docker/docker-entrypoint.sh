#!/bin/sh
# Sends each way of asking for the broker through rabbitmq-server, and runs any other command as it is.
set -eu

if [ "${1-}" = leveret ]; then
    case ${2--} in -*) shift ;; esac
fi
case ${1--} in -*) set -- rabbitmq-server "$@" ;; esac
exec "$@"
