#!/bin/sh
# Handles one event as its payload's `fate` says, and adds its line to the file `handled`.
# The argument names the consumer.
read -r line
case $line in
    *'"fate":"slow"'*) until [ -e open ] || [ ! -e handled ]; do sleep 0.1; done ;;
esac
printf '{"by":"%s","record":%s}\n' "$1" "$line" >>handled
case $line in
    *'"fate":"flaky"'*'"attempt":1}' | *'"fate":"doomed"'*) exit 1 ;;
    *'"fate":"poison"'*) exit 65 ;;
esac
