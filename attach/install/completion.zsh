#compdef heapattach
# Completion of heapattach's commands, options and their values.

local -A actions=(FILE _files TRACE _files DIR '_files -/' PID _pids)
local -a specs subcommands names
local operand command result=1

subcommands=(
    # @ZSH_COMMANDS@
)
names=(${subcommands%%:*})
command=${${${words[2,CURRENT-1]}:*names}[1]}
if [[ -z $command ]]; then
    ((CURRENT == 2)) && _describe command subcommands && result=0
elif [[ $command == $words[2] && $command != -* ]]; then
    shift words
    ((CURRENT--))
fi

case ${command:-attach} in
    # @ZSH_CASES@
esac

if [[ $operand == CMD ]]; then
    _arguments -S $specs '(-)1:program:_command_names -e' '*:argument:_files' && result=0
else
    _arguments -S $specs "*:${operand}:$actions[$operand]" && result=0
fi
return result
