# Even with -e, a shell goes on after `a && b` when `a` fails. This prints the script $1 with a check after each such
# line, unless it starts with a question, as `[ -f x ] && y` does. Bash says where a command ends; dash cannot.
_sandboxd_checked() {
  [ -n "$BASH_VERSION" ] || { printf '%s\n' "$1"; return; }
  local line step='' check=''
  local asks='^[[:space:]]*([[!{]|(test|command|which|type|hash|grep|if|for|while|until|case)[[:space:]])'
  printf '%s\n' "$1" | while IFS= read -r line; do
    printf '%s\n' "$check$line"
    check='' step+=$line$'\n'
    if [[ $line != *\\ && -z $("$BASH" -n -c -- "$step" 2>&1) ]]; then
      if [[ $step == *'&&'* && ! $step =~ $asks ]]; then check='(exit $?); '; fi
      step=''
    fi
  done
}
