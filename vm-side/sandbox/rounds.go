package sandbox

import (
	"os"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
)

// Round is the next command of a job that Pauses. It has the job's output, and Input on its stdin. With no Argv, the job ends.
type Round struct {
	Argv  exact.List `json:"argv,omitempty"`
	Input string     `json:"input,omitempty"`
}

// NextRound ends a pause.
func (p *Process) NextRound(r Round) error {
	control, _, err := p.ask(request{Round: &r}, 0)
	if err == nil {
		control.Close()
	} else if len(r.Argv) == 0 { // Init need not outlive its answer
		return nil
	}
	return err
}

// runRounds runs rounds until one fails, the job gets a signal, or there is no further one.
func (s *spawner) runRounds(job Job, p *processGroup, streams []*os.File, control *os.File) (status int, err error) {
	for status == 0 && err == nil && len(p.signalled) == 0 {
		_ = frame.Write(control, report{Paused: true}) // relaySignals notices a closed socket
		select {
		case signal := <-p.signalled:
			return 128 + int(signal), nil
		case round := <-s.rounds:
			if len(round.Argv) == 0 {
				return 0, nil
			}
			status, err = s.runRound(job, round, p, streams)
		}
	}
	return status, err
}

func (s *spawner) runRound(job Job, round Round, p *processGroup, streams []*os.File) (int, error) {
	err := s.do(func() (err error) {
		round.Argv, err = bring(job.Brought, round.Argv)
		return err
	})
	if err != nil {
		return failure.NotFound, err
	}
	stdin, input, err := os.Pipe()
	if err != nil {
		return failure.Internal, err
	}
	defer stdin.Close()
	go func() {
		defer input.Close()
		_, _ = input.WriteString(round.Input) // a command need not read it all
	}()
	return s.run(p, Program{Argv: round.Argv, Terminal: job.Terminal, Dir: job.Dir}, []*os.File{stdin, streams[1], streams[2]})
}
