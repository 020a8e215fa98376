package history

import (
	"testing"

	"qubicle/test/harness"
)

func TestSyncBringsCommits(t *testing.T) {
	tell(t, map[string]story{
		"to an agent that has none": {`idle; agent 'echo w >work'; echo m >theirs; git add -A; mate theirs; qubicle sync r
			agent 'git status --short; git add -A; git commit -qm agent'; qubicle apply r --branch fix; git log --format=%an fix -- theirs; git log --format=%s fix`,
			"?? work\nMate\nagent\ntheirs\nfirst\n"},
		"to one that has": {`idle; agent 'echo w >work; git add -A; git commit -qm agent'; echo m >.envrc; git add -A; mate theirs; qubicle sync r
			agent 'git status --short; git fsck --no-dangling'; qubicle apply r --branch fix; git diff --name-only main fix
			agent 'git rebase -q user/main; git log --format=%s'`, "work\nagent\ntheirs\nfirst\n"},
		"of the first branch only": {`git switch -qc topic; idle; echo t >>a; git commit -qam topic; git switch -q main; echo m >>b; mate main -a; echo mine >dirty
			fails 0 'only its commits' qubicle sync r; agent 'ls; git status --short; git rebase -q main; git log --format=%s'`, "a\nb\ntopic\nmain\nfirst\n"},
		"that were rewritten": {`echo 1 >c; git add c; git commit -qm old; idle; echo 2 >c; git commit -qam new --amend; qubicle sync r
			agent 'git status --short; git log --format=%s; cat c'`, "new\nfirst\n2\n"},
		"that were dropped, under the agent's": {`echo SECRET >s; git add s; git commit -qm oops; idle; agent 'echo w >work; git add -A; git commit -qm agent'
			git reset -q --hard HEAD~; echo z >>b; git commit -qam clean; qubicle sync r; agent 'git status --short; git fsck --no-dangling'; qubicle apply r --branch fix; git log --format=%s fix`, "agent\nclean\nfirst\n"},
		"again after the agent has given their merge up": {`idle; agent 'sed -i 1s/.*/agent/ a; git commit -qam agent'; sed -i 1s/.*/mate/ a; echo m >m; git add -A; mate theirs
			qubicle sync --markers r; qubicle sync r; agent 'git merge --abort'; changed r; fails 1 conflict qubicle sync r; qubicle sync --markers r; agent 'git status --short'
			qubicle stop r; qubicle resume r -- git merge --abort; changed r`, "a\nUU a\nA  m\na\n"},
		"of a submodule, which the agent does not take back": {`git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m 1; git submodule -q add ~/lib lib; git commit -qm sub; idle
			git -C lib commit -q --allow-empty -m 2; git commit -qam bump; qubicle sync r; agent 'echo x >>a; git commit -qam agent'; qubicle stop r
			qubicle resume r -- sh -c 'echo x >>b; git commit -qam more'; qubicle apply r --branch fix; git diff --name-only main fix`, "a\nb\n"},
		"of submodules, old and new": {`git init -q ~/lib; echo 1 >~/lib/f; git -C ~/lib add f; git -C ~/lib commit -qm 1; git submodule -q add ~/lib lib; git commit -qm sub; idle
			echo 2 >lib/f; git -C lib commit -qam 2; git submodule -q add ~/lib other; git commit -qam bump; qubicle sync r
			agent 'git status --short; for s in lib other; do git -C $s log -1 --format=%s; done; echo 3 >lib/f; git status --short'; qubicle stop r
			qubicle resume r -- git -C lib diff --stat --format= | wc -l`, "2\n1\n m lib\n2\n"},
		"of a submodule whose repository the agent has moved, and stashed in": {`git init -q ~/lib; echo 1 >~/lib/f; git -C ~/lib add f; git -C ~/lib commit -qm 1
			git submodule -q add ~/lib lib; git commit -qm sub; git config filter.f.clean cat; git config filter.f.smudge cat; idle
			agent 'git submodule -q absorbgitdirs; git gc -q --prune=now'; touch x; qubicle sync r; echo 2 >lib/f; git -C lib commit -qam 2; git commit -qam bump; qubicle sync r
			agent 'git -C lib log -1 --format=%s; git status -s; echo 3 >lib/f; git -C lib stash -q'
			git rm -qf lib; git commit -qm gone; qubicle sync r; agent ls; qubicle stop r; qubicle show r | grep -o 'lib/.git/refs/ (a stash'`, "2\n?? x\na\nb\nx\nlib/.git/refs/ (a stash\n"},
		"of a submodule that the user has not updated, or has removed": {`git init -q ~/lib; for i in 1 2; do echo $i >~/lib/f; git -C ~/lib add f; git -C ~/lib commit -qm $i; done
			git submodule -q add ~/lib lib; git -C lib checkout -q HEAD~; git commit -qam sub; idle
			git update-index --cacheinfo 160000,$(git -C ~/lib rev-parse HEAD),lib; mate bump; qubicle sync r; agent 'echo x >>a; git commit -qam agent; git show --name-only --format='
			git rm -qf lib; mate gone; qubicle sync r; agent 'git status --short; ls'`, "a\na\nb\n"},
		"without a merge whose abort would lose edits": {`idle; agent 'sed -i 1s/.*/A/ a; git commit -qam A; sed -i 9s/.*/WIP/ a'; sed -i 1s/.*/U/ a; mate U -a; sed -i 20s/.*/MINE/ a
			fails 1 'has not committed' qubicle sync --markers r; agent 'git commit -qam WIP'; qubicle sync --markers r
			echo x >>b; fails 1 'in the middle' qubicle sync r; agent 'git merge --abort'; qubicle diff r | grep -c MINE || true; qubicle sync --markers r; agent 'grep -c MINE a'`, "0\n1\n"},
		"of a filtered file that git cannot merge": {`git config filter.f.clean 'tr -d "\n"'; git config filter.f.smudge cat; echo 'a filter=f' >.gitattributes; git add --renormalize .; git add -A; git commit -qm f; idle
			agent 'sed -i 1s/.*/agent/ a; git commit -qam agent'; sed -i 20s/.*/mate/ a; mate theirs -a; fails 0 'commit its changes to them again' qubicle sync r
			agent 'git status --short'; qubicle apply r; sed -n '1p;$p' a`, " M a\nagent\nmate\n"},
		"but not a narrower sparse checkout": {`mkdir out; echo f >out/f; git add -A; git commit -qm out; idle; git sparse-checkout set in; qubicle sync r; agent 'git status --short; ls out'`, "f\n"},
		"from beyond the history that was sent": {`git branch side; for i in 1 2 3 4; do git commit -q --allow-empty -m $i; done
			printf '[profile.default]\nhistory = 1\n' >$CONFIG; git switch -q --detach; git branch -qD main; idle
			git switch -q side; echo s >s; git add s; git commit -qm side; git switch -q --detach -; git merge -qm merge side; qubicle sync r
			agent 'git fsck --no-dangling; git status --short; git log --format=%s | sort | xargs; git commit -q --allow-empty -m agent'; qubicle apply r --branch fix; git log -1 --format=%s fix^`,
			"3 4 first merge side\nmerge\n"},
		"before the first commit": {`rm -rf .git; git init -q; idle; git add -A; git commit -qm first; qubicle sync r; agent 'git status --short; git log --format=%s'`, "first\n"},
		"but not into a rebase": {`git switch -qc topic; echo t >a; git commit -qam topic; git switch -q main; echo m >a; git commit -qam main; git switch -q topic; idle
			agent '! git merge main >/dev/null'; echo x >>b; git commit -qam more; fails 1 'in the middle of a merge' qubicle sync r; agent 'tail -1 b'`, "20\n"},
	})
}

func TestAWeekOfGit(t *testing.T) {
	tell(t, map[string]story{"with a conflict": {`idle; agent 'sed -i 1s/.*/agent/ a; git commit -qam feature'; qubicle apply r --branch fix
		sed -i 1s/.*/mate/ a b; mate theirs -a; fails 1 'conflict with run r' qubicle sync r; fails 0 'resolve the conflicts' qubicle sync --markers r
		agent 'git status --short; head -1 a'; qubicle stop r
		qubicle resume r -- sh -ec '{ echo both; seq 2 20; } >a; git add a; git commit -qm resolved; test -z "$(git status --short)"'; qubicle apply r --branch fix; git log --first-parent --format=%s fix
		echo later >c; git add c; mate later
		qubicle resume --sync r -- sh -ec 'git reset -q --soft user/main; git commit -qm squashed'; fails 1 'would lose commits' qubicle apply r --branch fix
		qubicle apply r --branch fix --force; git log --format=%s fix; git diff --name-only main fix; qubicle undo r; git log -1 --format=%s fix`,
		"UU a\nM  b\n<<<<<<< agent\nresolved\nfeature\nfirst\nsquashed\nlater\ntheirs\nfirst\na\nresolved\n"}})
}

func TestALaterRoundMovesTheBranch(t *testing.T) {
	tell(t, map[string]story{
		"past uncommitted work": {`idle; agent 'echo 1 >w'; qubicle apply r --branch fix; agent 'echo 2 >w; git add w; git commit -qm second'
			qubicle apply r --branch fix; git log --format=%s fix; fails 0 'no changes' qubicle apply r --branch fix`, "second\nfirst\n"},
		"without losing what was pushed": {`idle; agent 'echo 1 >w'; qubicle apply r --branch fix; git update-ref refs/remotes/origin/fix fix
			for i in 2 3; do agent "echo $i >w"; qubicle apply r --branch fix; done; git rev-list --count origin/fix..fix; git show fix:w; git merge-base --is-ancestor origin/fix fix`, "1\n3\n"},
		"or the user's own commit": {`idle; agent 'git commit -q --allow-empty -m one'; qubicle apply r --branch fix; git switch -q fix; git commit -q --allow-empty -m mine
			agent 'git commit -q --allow-empty -m two'; fails 1 'is checked out' qubicle apply r --branch fix; git switch -q main; fails 1 'would lose commits' qubicle apply r --branch fix`, ""},
		"with the work that is applied and synced": {`idle; agent 'echo 1 >w'; qubicle apply r --branch fix; qubicle apply r; qubicle sync r; agent 'echo 2 >x'
			qubicle apply r --branch fix 2>../said; git show fix:w fix:x; ! grep warning ../said`, "1\n2\n"},
		"but not for another fork": {`qubicle run $L --name A -- true; for fork in B C; do qubicle resume A --name $fork -- touch $fork; done
			qubicle apply B --branch fix; fails 1 'would lose commits' qubicle apply C --branch fix`, ""},
		"and never one that the agent has named": {`git commit -q --allow-empty -m mine; git branch fix-backup; git reset -q HEAD~
			qubicle run $L -- sh -c 'git switch -qc backup; git commit -q --allow-empty -m agents; git switch -q main; touch w'
			qubicle apply --branch fix --force; git log --no-walk=unsorted --format=%s fix-backup fix-backup-2`, "mine\nagents\n"},
		"that the run began on": {`git branch fix; echo dirty >a; qubicle run $L --from fix -- sh -c 'git status --short --branch; git commit -q --allow-empty -m more'
			qubicle apply --branch fix; git log --format=%s fix; fails 125 'no branch or commit' qubicle run --from nosuch -- true`, "## fix\nmore\nfirst\n"},
		"but not with a merge that takes a held change back": {`git branch topic; echo safe >.envrc; git add -A; git commit -qm hardened; git switch -q topic; git commit -q --allow-empty -m topic
			qubicle run $L -- git merge -q --no-edit main; qubicle apply --branch fair
			qubicle run $L -- git merge -q --no-edit -s ours main; fails 126 .envrc qubicle apply --branch sly`, ""},
		"with amended commits, which are reviewed": {`echo x >.envrc; git add -A; git commit -qm typo
			qubicle run $L -- git commit -q --amend -m reworded; fails 126 .envrc qubicle apply --branch tidy; qubicle apply --branch tidy --accept-risky; git log --format=%s tidy
			qubicle run $L -- sh -c 'git reset -q --hard HEAD^; git commit -q --allow-empty -m without'; fails 126 .envrc qubicle apply --branch less`, "reworded\nfirst\n"},
	})
}

func TestAStoppedOperationContinuesInTheGuest(t *testing.T) {
	const conflict = `git switch -qc topic; echo t >a; echo t >c; git add c; git commit -qam topic; echo t >b; git commit -qam more; git switch -q main; echo m >a; git commit -qam main
		finish() { qubicle run $L --env GIT_EDITOR=true -- sh -ec "git status --short; echo both >a; git add a; git $1 --continue >/dev/null 2>&1"; qubicle apply --branch done; git log --topo-order --format=%s done | xargs -d '\n'; }
	`
	tell(t, map[string]story{
		"merge":                  {conflict + `! git merge topic >/dev/null; finish merge`, "UU a\nM  b\nA  c\nMerge branch 'topic' more topic main first\n"},
		"not once it is aborted": {conflict + `! git merge topic >/dev/null; qubicle run $L -- git merge --abort; qubicle resume -- sh -c 'git status --short; test ! -e .git/MERGE_HEAD'`, ""},
		"without the rest of a picked commit's branch": {conflict + `git switch -q topic; git commit -q --allow-empty -m parent; echo u >a; git commit -qam picked; git switch -q main
			! git cherry-pick topic >/dev/null; qubicle run $L -- git log --format=%s CHERRY_PICK_HEAD`, "picked\nparent\n"},
		"and in the next, if the agent has begun it": {conflict + `git switch -q topic; qubicle run $L -- sh -c 'echo dirty >new; git add new; ! git rebase --autostash main >/dev/null 2>&1'
			qubicle resume -- true; qubicle resume --env GIT_EDITOR=true -- sh -ec 'git status --short; echo both >a; git add a; git rebase --continue >/dev/null 2>&1; git status --short --branch'
			qubicle apply --branch done; git log --format=%s done^`, "UU a\nA  c\n## topic\nA  new\nmore\ntopic\nmain\nfirst\n"},
		"which apply does not take by accident": {conflict + `git switch -q topic; echo MINE >>b; fails 0 'in the middle of' qubicle run $L -- sh -c '! git rebase --autostash main >/dev/null'
			fails 1 'in the middle of' qubicle apply; fails 0 'not finished' qubicle apply --branch x; git show x-stash-0:b | tail -1`, "MINE\n"},
		"at the branch's last commit": {`qubicle run $L -- sh -ec 'git commit -q --allow-empty -m one; GIT_SEQUENCE_EDITOR="sed -i s/^pick/edit/" git rebase -qi --keep-empty HEAD~ >/dev/null 2>&1'
			qubicle resume -- sh -ec 'git commit -q --amend --allow-empty -m two; git rebase --continue >/dev/null 2>&1; git log --format=%s main'`, "two\nfirst\n"},
		"rebase":      {conflict + `! git rebase main topic >/dev/null; finish rebase`, "UU a\nA  c\nmore topic main first\n"},
		"cherry-pick": {conflict + `! git cherry-pick ..topic >/dev/null; finish cherry-pick`, "UU a\nA  c\nmore topic main first\n"},
	})
}

func TestTheWorkspaceIsAsItIsOutside(t *testing.T) {
	tell(t, map[string]story{
		"times": {`mkdir many; touch many/{1..300}; for time in 1000000000.123456789 1100000000.000000000; do
			touch -d @$time a; qubicle run $L -- sh -c 'stat -c %.9Y a; git diff-files --name-only a many'; done`, "1000000000.123456789\n1100000000.000000000\n"},
		"times after a resume": {`touch -d @1000000000 a b; qubicle run $L -- sh -c 'echo x >>b'; qubicle resume -- find a b -newermt @1000000001`, "b\n"},
		"submodules": {`git init -q ~/lib; echo 1 >~/lib/f; git -C ~/lib add f; git -C ~/lib commit -qm lib; git submodule -q add ~/lib lib; git commit -qm sub
			qubicle run $L -- sh -ec 'git submodule status | cut -c1; git submodule -q update --init; echo 2 >lib/f; touch lib/new; git status --short'; changed
			qubicle resume -- git -C lib status --short`, " \n m lib\nlib/f lib/new\n M f\n?? new\n"},
		"the whole history": {`for i in $(seq 60); do git commit -q --allow-empty -m $i; done; qubicle run $L -- git rev-list --count HEAD
			qubicle init --yes >/dev/null; qubicle config | grep -o 'history = "all"'; qubicle run -- git rev-list --count HEAD`, "51\nhistory = \"all\"\n61\n"},
	})
}

// An earlier run is hostile, and the next guest's repositories are made outside any sandbox.
func TestASubmoduleThatHasBecomeALinkGetsNoRepository(t *testing.T) {
	t.Parallel()
	harness.NewWorld(t).Sh(prelude + `git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m lib; git submodule -q add ~/lib lib; git commit -qm sub; mkdir ~/victim
		qubicle run -- sh -c "rm -rf lib; ln -s $HOME/victim lib"; qubicle resume -- test -L lib; test ! -e ~/victim/.git`)
}

func TestADiffToolGetsOnePairOfHarmlessFiles(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	harness.Equal(t, w.Sh(prelude+`git config diff.tool t; git config difftool.t.cmd 'ls -A "${REMOTE%/*}"; stat -c %A "$REMOTE"; tail -1 "$LOCAL"; tail -1 "$REMOTE"'
		qubicle run -- sh -c 'echo new >>a; chmod +x a; ln -s b link; echo x >.envrc; echo x >"\$(touch x)"'
		qubicle diff --tool 2>../said; grep -c 'held files\|is a link' ../said; fails 126 'did not show' qubicle apply --accept-risky; qubicle apply --exclude .envrc`),
		"file-__touch_x_\n-r--------\nx\nfile-a\n-r--------\n20\nnew\nfile-link\n-r--------\nb2\n")
}
