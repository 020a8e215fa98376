package history

import (
	"strings"
	"testing"
)

func TestNoWorkIsLost(t *testing.T) {
	tell(t, map[string]story{
		"stashed work stays with the agent": {`idle; agent 'echo WORK >work; echo WORK >>a'; qubicle apply r
			git stash -uq; qubicle sync r; agent 'cat work; tail -1 a'; git stash pop -q; qubicle undo r; changed r
			qubicle sync r; qubicle stop r; qubicle apply r; cat work`, "WORK\nWORK\na work\nWORK\n"},
		"a bare undo where --to has led": {`git worktree add -q ~/other; qubicle run $L -- touch w; qubicle apply --to ~/other; qubicle apply; cd ~/other; qubicle undo; ls . "$OLDPWD" | grep -c ^w`, "1\n"},
		"an ignored file that was added by force, after resume and sync": {`echo '*.x' >.gitignore; qubicle run $L -- sh -c 'echo WORK >w.x; git add -f w.x'
			qubicle resume -d --name r -- sleep 600 >/dev/null; echo x >>a; qubicle sync r; changed r; qubicle stop r; changed r`, "w.x\nw.x\n"},
		"resume restores every stash, with its message": {`qubicle run $L --name r -- sh -ec 'for i in 1 2 3; do echo $i >a; git stash -qm "try $i"; done
				git branch stash-3 $(git commit-tree -m merge -p HEAD -p stash HEAD:)'
			qubicle resume r -- true
			qubicle resume r -- sh -ec 'git stash list --format=%gs | cut -d: -f2; git branch --list "stash*"; git stash pop -q stash@{2}; cat a'`, " try 3\n try 2\n try 1\n  stash-3\n1\n"},
		"a stashed edit of the user's is held until the result has it": {`seq 30 >h; git add h; git commit -qm h; echo EDIT >>h
			held() { qubicle show r | grep -c '^held *h:' || true; }
			qubicle run $L --name r -- sh -ec 'git stash -q; git stash apply -q; sed -i 1s/1/AGENT/ h'; held
			qubicle run $L --name r -- sh -ec 'git stash -q; sed -i 1s/1/AGENT/ h; git stash -q; git stash apply -q'; held
			git commit -qam mine; qubicle resume r --sync -- true; held
			qubicle resume r -- sh -ec 'git add h; git stash pop -q stash@{1} >/dev/null'; held; qubicle apply r; sed -n '1p;$p' h`, "0\n1\n1\n0\nAGENT\nEDIT\n"},
		"so is one in a file that was renamed first": {`echo EDIT >>a
			fails 0 'held *a: it may take out' qubicle run $L -- sh -ec 'git mv a c; git commit -qm renamed; git stash -q'`, ""},
		"so is one in a submodule": {`git init -q ../s; echo s >../s/f; git -C ../s add f; git -C ../s commit -qm s
			git -c protocol.file.allow=always submodule -q add "$PWD/../s"; git commit -qm s; echo EDIT >>s/f
			fails 126 'held *s/f: it may take out' qubicle run $L --apply -- sh -ec 'git -C s stash -q; git -C s pack-refs --all'
			fails 0 'held *s/f: it may take out' qubicle resume -- true; cat s/f`, "s\nEDIT\n"},
		"and a removal there, or an edit on another branch there": {`git init -q ../s; seq 3 | tee ../s/f ../s/g >../s/h; git -C ../s add .; git -C ../s commit -qm s
			git -c protocol.file.allow=always submodule -q add "$PWD/../s"; git commit -qm s; sed -i 2d s/f; rm s/g
			for aside in 'git stash -q -- f g' 'git commit -qam wip; git switch -q --detach HEAD~' 'git switch -qc wip; git commit -qa --amend -m wip; git switch -q --detach @{-1}'; do
				qubicle run $L --name r -- sh -ec "cd s; $aside; echo agent >h"; qubicle show r | grep -o '^held *s/.' | xargs
			done
			fails 126 'may have moved work' qubicle run $L --apply -- sh -ec 'echo x >x; cd s; echo agent >h; git stash -q -- h'
			fails 126 'may have moved work' qubicle resume --apply -- true
			qubicle apply; qubicle resume --apply -- rm x
			fails 126 'may have moved work' qubicle run $L --apply -- sh -ec 'echo x >x; cd s; echo agent >h; git commit -qm h h; git switch -q --detach HEAD~'
			qubicle run $L --apply -- sh -ec 'cd s; echo agent >f; git commit -qam all; git commit -q --amend -m better'; cat s/f`, strings.Repeat("held s/f held s/g\n", 3) + "agent\n"},
		"a submodule's stash after an apply, or one that git can no longer read": {`mkdir m; seq 300 | split -l 1 - m/; git init -q ../s; echo s >../s/f; git -C ../s add f; git -C ../s commit -qm s
			git -c protocol.file.allow=always submodule -q add "$PWD/../s"; git add .; git commit -qm s
			idle; agent 'touch early'; qubicle apply r; agent 'touch late; echo WORK >s/f; git -C s stash -q'; qubicle stop r
			fails 126 'may have moved work' qubicle resume r --apply -- true
			echo EDIT >>s/f; fails 0 'held *s/f' qubicle run $L -- sh -ec 'cd s; git init -q --separate-git-dir /workspace/.git/s; git stash -q'
			fails 126 'held *s/f' qubicle run $L --apply -- sh -ec 'git -C s stash -q; rm -rf .git s/.git/objects/pack'`, ""},
		"and one on a branch past the limit": {`echo EDIT >>a
			fails 0 'held *a: it may take out' qubicle run $L -- sh -ec 'for i in $(seq 32); do git tag t$i; git branch b$i $(git commit-tree -m $i HEAD^{tree}); done
				git switch -qc z; git commit -qam wip; git switch -q main'`, ""},
		"and one whose stash is refused": {`echo EDIT >>a
			fails 0 'held *a: it may take out' qubicle run $L -- sh -ec 'git stash -q; printf "[submodule \"../x\"]\npath = x\n" >.gitmodules; git add .; git commit -qm odd; rm .gitmodules'
			qubicle show | grep -c 'commits were refused'`, "1\n"},
		"the agent's sparse checkout deletes nothing": {`mkdir d e; echo 1 | tee d/g >d/f; echo 2 >e/f; git add .; git commit -qm folders
			qubicle run $L --apply -- sh -ec 'echo work | tee -a d/g >d/new; git add d; git commit -qm work
				git sparse-checkout set none; test ! -e d; echo file >e; rm a'; git status -s; cat d/*`, " D a\n M d/g\n D e/f\n?? d/new\n?? e\n1\n1\nwork\nwork\n"},
		"nor changes line ends, nor forgets a return to the commit": {`mkdir d; printf '*.bat eol=crlf filter=x\n*.txt text=auto\n' >d/.gitattributes; printf 'a\r\n' | tee d/y.txt >d/x.bat; echo 1 >d/f; git add .; git commit -qm d; echo bug >>d/f
			qubicle run $L --apply -- sh -ec 'git commit -qam wip; printf "b\r\n" >>d/x.bat; sed -i /bug/d d/f; git commit -qam fix; git sparse-checkout set none; test ! -e d
				git config filter.x.smudge "echo filtered"'; cat d/*`, "1\na\r\nb\r\na\r\n"},
		"and says what it cannot read": {`mkdir d; echo 1 >d/f; git add .; git commit -qm d
			fails 125 'sparse checkout cannot be read' qubicle run $L --name r -- sh -ec 'echo 2 >d/f; git commit -qam two; git sparse-checkout set none; touch new
				rm -f .git/objects/$(git rev-parse :d/f | sed "s,..,&/,")'; changed r`, "new\n"},
		"older stashes, and a branch with an unusual name": {`qubicle run $L -- sh -ec 'for i in 1 2; do echo $i >a; git stash -q; done; git switch -qc "fix/#12"; git commit -q --allow-empty -m odd; git switch -q main'
			qubicle apply --branch x; git show x-stash:a x-stash-1:a; git log -1 --format=%s x-fix/_12`, "2\n1\nodd\n"},
		"deleted work goes": {`idle; agent 'echo WORK >work'; qubicle apply r; rm work; qubicle sync r; agent ls; changed r`, "a\nb\n\n"},
		"undo after a sync": {`idle; agent 'sed -i 1s/.*/WORK/ a'; qubicle apply r; echo mine >>a; qubicle sync r; qubicle undo r
			qubicle diff r | grep '^[-+][^-+]'; qubicle stop r; qubicle apply r; sed -n '1p;$p' a`, "-1\n+WORK\nWORK\nmine\n"},
		"both forks, after a drop": {`idle; agent 'echo 1 >first'; qubicle show r >/dev/null; qubicle resume r@1 --name B -- touch forked
			agent 'echo 2 >first; touch second'; qubicle stop r; qubicle apply r; qubicle drop r; changed B; qubicle apply B; echo * $(cat first)`,
			"forked\na b first forked second 2\n"},
		"a fork's work, when the first run is applied last": {`qubicle run $L --name A -- true; qubicle resume A -d --name r -- sleep 600 >/dev/null; qubicle show r >/dev/null
			agent 'echo WORK >>a; touch more'; qubicle apply r -- a; qubicle resume r@1 --sync --name C -- true; qubicle stop r; for run in r C A; do qubicle apply $run || true; done; tail -1 a`, "WORK\n"},
		"a chain that is dropped at once": {`qubicle run $L --name A --apply -- sh -c 'echo 1 >w'; qubicle resume A --name C -- sh -c 'echo 2 >w'; qubicle resume A --name B -- true
			qubicle drop A B; qubicle apply C; cat w`, "2\n"},
		"ignored work, and what was included": {`echo '*.x' >.gitignore; echo sent >in.x; idle --include in.x; agent 'echo WORK >out.x; git add -f out.x'
			qubicle apply --accept-risky r; echo SECRET >out.x; qubicle sync r; agent 'cat out.x'; qubicle stop r
			echo newer >in.x; qubicle resume --sync r -- cat in.x`, "WORK\nnewer\n"},
		"a file that is open": {`qubicle run $L -d --name r -- sh -c 'exec 3>>b; touch /tmp/open; sleep 600' >/dev/null; until agent 'test -e /tmp/open'; do :; done
			echo mine | tee a b >/dev/null; git commit -qam mine; fails 1 'open for writing' qubicle sync r; agent 'git status --short; git log --format=%s; ls -A'`, "first\n.git\na\nb\n"},
		"a write during a sync": {`mkdir s; for i in $(seq 100 399); do seq 20 >s/$i; done
			qubicle run $L -d --name r -- sh -c 'until read l <s/100 && [ $l = mine ]; do :; done; echo WORK >>s/399; touch /tmp/done; sleep 600' >/dev/null
			sed -i 1s/.*/mine/ s/*; qubicle sync r; until agent 'test -e /tmp/done'; do :; done; qubicle diff r | grep '^[-+][^-+]'`, "+WORK\n"},
		"another checkout": {`git worktree add -q ../other; idle; agent 'echo WORK >work'; fails 0 'onto other' qubicle apply r --to ../other
			qubicle sync r; changed r; qubicle diff r --to ../other; cat ../other/work; qubicle undo r; ls ../other
			mkdir ../else; fails 1 'no checkout of the repository' qubicle apply r --to ../else`, "work\nWORK\na\nb\n"},
		"a removed worktree": {`git worktree add -q ../other; (cd ../other; qubicle run $L --name r -- sh -c 'echo x >>a; git commit -qam work'); git worktree remove ../other
			qubicle show r | grep -c '^branch  other\|^repo .*project/.git'; qubicle list | grep -c ' r '; fails 1 'takes --to' qubicle apply r
			qubicle apply r --branch fix; git log -1 --format=%s fix; qubicle resume r -- tail -1 a`, "2\n1\nwork\nx\n"},
	})
}
