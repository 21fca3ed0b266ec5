# Keeps a copy of the folders that set-up installs into, returns them to that copy, or drops it.
kept=/sandbox/tmp/.sandboxd-installation

remove() { [ ! -e "$1" ] || { chmod -R u+rwX "$1" || true; rm -rf "$1"; }; }
entries() { folder=$1; shift; find "$folder/" -mindepth 1 -maxdepth 1 ! -name .git "$@"; }

[ "$1" != keep ] || remove $kept
number=0
for folder in "$PWD" "$HOME" /sandbox/local; do
  number=$((number + 1))
  copy=$kept/$number
  if [ "$1" = keep ]; then
    mkdir -p $copy
    entries "$folder" -exec cp -a -t $copy {} + || { remove $kept; exit 1; }
  elif [ "$1" = return ]; then
    entries "$folder" -type d -exec chmod -R u+rwX {} + || true
    entries "$folder" -exec rm -rf {} +
    entries $copy -exec mv -t "$folder/" {} +
  fi
done
[ "$1" = keep ] || remove $kept
