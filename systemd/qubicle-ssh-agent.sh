# shellcheck shell=sh
# For /etc/profile.d: in a qube with the service flag, ssh uses the vault.
if [ -e /run/qubes-service/qubicle-ssh-agent ]; then
	SSH_AUTH_SOCK=${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/qubicle/agent.sock
	export SSH_AUTH_SOCK
fi
