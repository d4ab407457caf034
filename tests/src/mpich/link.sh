#!/bin/sh
# Does what `libtool --mode=link` does for a program with static libraries. libtool itself takes half of the build.
until [ "$1" = --mode=link ]; do shift; done
shift
for word; do
    shift
    name=${word##*/}
    case $word in *.la) word=${word%/*}/.libs/${name%.la}.a ;; esac
    set -- "$@" "$word"
done
exec "$@"
