# shellcheck shell=bash
# Bash completion for weft. The commands, the flags and their choices are read from the program's own help.

# One line for each flag of a command: its names, two spaces or more, and all that the help says of it.
_weft_flags() {
  "$1" "$2" --help all 2>/dev/null | awk '
    /^  -/ { printf "\n%s  ", substr($0, 3) }
    /^   / { $1 = $1; printf " %s", $0 }
    /^`--input / { printf "\n--input X  " }'
}

_weft() {
  local program=${1/#\~\//$HOME/} word=$2 previous=$3 command=${COMP_WORDS[1]} choices=
  # Bash makes a word of the = in --flag=value.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  if ((COMP_CWORD == 1)) || [[ $command == help && $COMP_CWORD == 2 ]]; then
    choices=$("$program" --help 2>/dev/null | awk '/^  weft / { print $2 }')
    ((COMP_CWORD > 1)) || choices+=" --help --version"
  elif [[ $word == -* ]]; then
    choices="--help $(_weft_flags "$program" "$command" | sed 's/  .*//' | tr -s ', ' '\n' | grep -e ^-)"
  elif [[ $previous =~ ^--[[:alnum:]-]+$ ]]; then
    choices=$(_weft_flags "$program" "$command" | tr -s ' ' |
      sed -nE "s/^(-[^ ]+, )*$previous(, -[^ ]+)* X .* One of (([^ ]+, )*[^ ]+)\.( .*)?$/\3/p" | tr -d ,)
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

# Where there is no choice, file names are offered.
complete -o default -F _weft weft
