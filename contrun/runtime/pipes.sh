#!/bin/sh
# Finds the processes of a job that must outlive a stop signal, because they carry another's output.
# With `tee` dead, a trainer's next print would end it before it had saved.
#
# launcher.sh sources this. It starts no process, as the job may have used up its limit.
# shellcheck disable=SC2154,SC2086,SC3013

_cr_has() { case " $1 " in *" $2 "*) ;; *) return 1 ;; esac }

# Whether the descriptor $1, written as PID/fd/N, is the same pipe as one of the others.
_cr_same() {
    _cr_one=$1
    shift
    for _cr_other; do [ "/proc/$_cr_one" -ef "/proc/$_cr_other" ] && return; done
    return 1
}

# Sets _cr_kind to what the signal numbered $2 means to the process $1:
#   filter  a program that is known to have nothing to save
#   shell   a shell that catches it, as shells do with INT unasked
#   saver   any other process that catches, ignores or blocks it
#   mortal  a process that dies of it
_cr_classify() {
    _cr_kind=mortal _cr_comm=
    while read -r _cr_key _cr_value; do
        case $_cr_key in
            Name:) _cr_comm=$_cr_value ;;
            SigBlk: | SigIgn: | SigCgt:)
                [ $((0x${_cr_value#"${_cr_value%????????}"} >> ($2 - 1) & 1)) = 0 ] || _cr_kind=saver
                ;;
            CapInh:) break ;;
        esac
    done <"/proc/$1/status"
    case $_cr_comm in
        tee | cat | grep | [ef]grep | rg | sed | awk | [gmn]awk | ts | tr | cut | head | tail | sort | uniq | \
            pv | logger | gzip | pigz | bzip2 | xz | zstd) _cr_kind=filter ;;
    esac
    [ $_cr_kind = saver ] || return 0
    for _cr_file in /bin/sh /bin/bash /bin/zsh; do [ "/proc/$1/exe" -ef $_cr_file ] && _cr_kind=shell; done
}

# Sets _cr_in and _cr_out to the pipes that the process $1 reads and writes, among its first 100 descriptors.
_cr_ends() {
    _cr_in='' _cr_out=''
    for _cr_file in /proc/"$1"/fdinfo/? /proc/"$1"/fdinfo/??; do
        _cr_end=$1/fd/${_cr_file##*/} _cr_flags=''
        while read -r _cr_key _cr_value; do
            case $_cr_key in
                pos:) [ "$_cr_value" = 0 ] || break ;;
                flags:) _cr_flags=$_cr_value && break ;;
            esac
        done <"$_cr_file"
        [ -n "$_cr_flags" ] || continue
        # A test of a file on a dead mount never returns. Whatever was opened by name has O_LARGEFILE,
        # which is one of these bits, so a named pipe counts only as a standard stream.
        [ "${_cr_file##*/}" -le 2 ] || [ $((_cr_flags & 0700000)) = 0 ] || continue
        [ -p "/proc/$_cr_end" ] || continue
        if [ $((_cr_flags & 3)) = 0 ]; then _cr_in="$_cr_in $_cr_end"; else _cr_out="$_cr_out $_cr_end"; fi
    done
}

# Sets _cr_spared to those of _cr_pids that the signal numbered $1 must leave alone for now.
_cr_spare() {
    _cr_spared='' _cr_level='' _cr_reads='' _cr_writes='' _cr_streams='' _cr_filters=''
    for _cr_pid in $_cr_pids; do
        _cr_classify $_cr_pid "$1"
        _cr_ends $_cr_pid
        _cr_writes="$_cr_writes $_cr_out" _cr_own=''
        for _cr_end in $_cr_out; do
            case $_cr_end in */[12]) _cr_own="$_cr_own $_cr_end" ;; esac
        done
        _cr_streams="$_cr_streams $_cr_own"
        case $_cr_kind in
            saver | shell) _cr_level="$_cr_level $_cr_pid" ;;
            filter) _cr_filters="$_cr_filters $_cr_in" ;;
        esac
        [ $_cr_kind != saver ] || continue
        for _cr_end in $_cr_in; do _cr_same $_cr_end $_cr_own || _cr_reads="$_cr_reads $_cr_end"; done
    done

    # Whatever reads the output of a process that lives on after the signal, and so on down the pipeline.
    while [ -n "$_cr_level" ]; do
        _cr_pipes=''
        for _cr_end in $_cr_streams; do
            _cr_has "$_cr_level" "${_cr_end%%/*}" || continue
            _cr_same $_cr_end $_cr_pipes || _cr_pipes="$_cr_pipes $_cr_end"
        done
        _cr_level=''
        for _cr_end in $_cr_reads; do
            _cr_same $_cr_end $_cr_pipes || continue
            _cr_has "$_cr_spared" "${_cr_end%%/*}" && continue
            _cr_spared="$_cr_spared ${_cr_end%%/*}" _cr_level="$_cr_level ${_cr_end%%/*}"
        done
    done
    # A filter ends with its input, and only then writes out what it has buffered.
    for _cr_end in $_cr_filters; do
        _cr_same $_cr_end $_cr_writes && _cr_spared="$_cr_spared ${_cr_end%%/*}"
    done
}
