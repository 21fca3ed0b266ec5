# Puts the workspace on a branch at a commit. When nothing has changed, it starts no process.
# Without `unpack`, it prints the state it holds and exits with 75 if it needs objects or refs.
# With it, standard input is a tar file of what goes into .git.
# With `partial`, a submodule that cannot be fetched is left empty.
branch=$1 commit=$2 upstream=$3 partial=$4 state=$5 unpack=$6
marks=.git/sandboxd
held='' old_branch='' old_commit='' old_upstream=''
[ ! -s $marks/state ] || read -r held <$marks/state
[ ! -s $marks/placed ] || read -r old_branch old_commit old_upstream <$marks/placed

# Set-up may have installed hooks; they are for the agent's commands.
# The reflog names no person, since it may be frozen into an environment that others get.
quiet_git() {
  GIT_COMMITTER_NAME=sandboxd GIT_COMMITTER_EMAIL=sandboxd@localhost \
    git -c core.hooksPath=/dev/null -c checkout.workers=0 "$@"
}
forget_setup() { : >$marks/setup; }
submodules() { quiet_git --literal-pathspecs submodule -q update --init --recursive --force --jobs 4 -- "$@"; }
each_submodule() {
  git -c core.quotePath=false ls-files -s | while read -r mode _ _ path; do
    [ "$mode" != 160000 ] || submodules "$path" </dev/null || true
  done
}

if [ -n "$unpack" ]; then
  [ -z "$held" ] || rm -rf .git/refs/remotes/origin .git/refs/tags
  tar -xmf -
elif [ "$held" != "$state" ] ||
  { [ "$commit" != "$old_commit" ] && [ "$commit" != none ] && ! git cat-file -e "$commit" 2>/dev/null; }; then
  echo "$held"
  exit 75
fi

if [ "$commit" = "$old_commit" ] && [ "$commit" != none ]; then
  [ "$branch" = "$old_branch" ] || quiet_git branch -M "$branch"
elif [ "$commit $branch" != "$old_commit $old_branch" ]; then
  : >$marks/placed # an attempt that breaks off is not trusted
  if [ "$commit" = none ]; then
    quiet_git switch -q --discard-changes --orphan "$branch.new"
    quiet_git update-ref -d "refs/heads/$branch"
    quiet_git symbolic-ref HEAD "refs/heads/$branch"
    forget_setup
  else
    if [ -f .gitmodules ] && ! git diff --quiet "$commit" -- .gitmodules; then
      quiet_git submodule -q deinit -f --all
      rm -rf .git/modules
      forget_setup
    fi
    # Git reads again every file that is as new as the index. Without set-up, nothing has touched them.
    [ -z "$old_commit" ] || [ -s $marks/setup ] || touch -c .git/index
    # What set-up changed in tracked files stays if it can. If it cannot, set-up must run again.
    if [ -z "$old_commit" ] || ! quiet_git checkout -q -B "$branch" "$commit" 2>/dev/null; then
      [ ! -e .git/index.lock ] || rm .git/index.lock
      forget_setup
      quiet_git checkout -q -f -B "$branch" "$commit"
    fi
    if [ -f .gitmodules ]; then
      if [ -n "$partial" ]; then each_submodule; else submodules; fi
    fi
  fi
  [ "${old_branch:-$branch}" = "$branch" ] || quiet_git update-ref -d "refs/heads/$old_branch"
  echo "$commit" >$marks/files
fi

if [ "$branch $upstream" != "$old_branch $old_upstream" ]; then
  if [ -n "$upstream" ]; then
    git config "branch.$branch.remote" origin
    git config "branch.$branch.merge" "refs/heads/$upstream"
  else
    git config --remove-section "branch.$branch" 2>/dev/null || true
  fi
fi
echo "$branch $commit $upstream" >$marks/placed
