# shellcheck shell=bash
# Completion of heapattach's commands, options and their values.

# Adds what fits the current word: a kind of value from the usage line, or lower-case choices.
_heapattach_offer() {
    case $1 in
    FILE | TRACE) compopt -o default 2>/dev/null ;;
    DIR) compopt -o dirnames 2>/dev/null ;;
    CMD) mapfile -t COMPREPLY < <(compgen -c -- "$current") ;;
    PID) _heapattach_offer "$(cd /proc && echo [0-9]*)" ;;
    *[[:upper:]]*) ;;
    *) mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -W "$1" -- "$current") ;;
    esac
}

_heapattach() {
    local -A operands options values
    # @BASH_TABLES@

    local current=${COMP_WORDS[COMP_CWORD]} command='' awaited='' word
    COMPREPLY=()
    # Bash splits "--by=peak" into three words.
    [[ $current == = ]] && current=
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == = || -z $word ]]; then
            continue
        elif [[ $awaited ]]; then
            awaited=
        elif [[ $command == run && $word != -* ]]; then
            awaited=FILE
            break
        else
            awaited=${values[$word]-}
            [[ -z $command && ${operands[$word]-} ]] && command=$word
        fi
    done

    if [[ $awaited ]]; then
        _heapattach_offer "$awaited"
    elif [[ $current == -* ]]; then
        _heapattach_offer "${options[${command:-attach}]}"
    else
        _heapattach_offer "${operands[${command:-attach}]}"
    fi
    [[ $command || $awaited ]] || _heapattach_offer "${!operands[*]}"
}

complete -F _heapattach heapattach
