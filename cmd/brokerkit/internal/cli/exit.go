// Package cli holds what brokerkit's commands share: exit codes, output that is safe
// for a terminal, and the reading of files that people write.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// Code is an exit status. The numbers are documented, and must not change.
type Code int

// The exit codes.
const (
	OK          Code = 0
	Failed      Code = 1
	Usage       Code = 2
	Unreachable Code = 3
	Denied      Code = 4
	Damaged     Code = 5
	Unhealthy   Code = 6
	Interrupted Code = 130
)

// CodeHelp explains the codes.
const CodeHelp = `Exit codes:
    0  done
    1  refused or failed
    2  the command line, a setting or an input file is wrong
    3  no broker answered, or not in time
    4  a certificate, a password or a right was refused
    5  a log is damaged
    6  status found a problem
  130  interrupted before it was done`

type codedError struct {
	code Code
	error
}

func (e codedError) Unwrap() error { return e.error }

// WithCode gives err an exit code, unless it is nil or has one.
func WithCode(code Code, err error) error {
	if _, has := errors.AsType[codedError](err); has || err == nil {
		return err
	}
	return codedError{code, err}
}

// Usagef returns an error with the code [Usage].
func Usagef(format string, args ...any) error {
	return codedError{Usage, fmt.Errorf(format, args...)}
}

// Errors is several failures, which are reported on a line each. The first that has an
// exit code decides it.
type Errors []error

func (e Errors) Error() string   { return errors.Join(e...).Error() }
func (e Errors) Unwrap() []error { return e }

// Err returns nil if there are none.
func (e Errors) Err() error {
	if len(e) == 0 {
		return nil
	}
	return e
}

// Execute runs the command that root's arguments select, and reports its error.
func Execute(ctx context.Context, root *cobra.Command) Code {
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.InitDefaultCompletionCmd()
	began := false
	prepare(root, &began)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return OK
	}
	if !began {
		err = Usagef("%w; see '%s --help'", err, cmd.CommandPath())
	}
	report(root.ErrOrStderr(), err)
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return Interrupted
	}
	return Failed
}

// prepare wraps each command so that it sets began when it starts to run. An error before that is one of
// usage. It also makes a group of commands fail on an unknown subcommand, where cobra would print help and
// succeed.
func prepare(cmd *cobra.Command, began *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*began = true
			if err := expandPaths(cmd, args); err != nil {
				return err
			}
			return run(cmd, args)
		}
	} else if cmd.HasSubCommands() {
		cmd.Args = cobra.ArbitraryArgs
		cmd.RunE = needCommand
		cmd.SuggestionsMinimumDistance = 2
	}
	for _, sub := range cmd.Commands() {
		prepare(sub, began)
	}
}

func needCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		if !cmd.HasParent() {
			return cmd.Help()
		}
		var names []string
		for _, sub := range cmd.Commands() {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("%s needs one of these commands: %s", cmd.Name(), strings.Join(names, ", "))
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q (did you mean %s?)", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q", args[0])
}

func report(w io.Writer, err error) {
	all, several := errors.AsType[Errors](err)
	if !several {
		all = Errors{err}
	}
	for _, err := range all {
		fmt.Fprintln(w, "brokerkit:", Escape(withSemicolons(err)))
	}
}

// withSemicolons returns an error's text, with semicolons for the newlines that [errors.Join] put in it.
// Any other newline is a user's, and stays.
func withSemicolons(err error) string {
	text := err.Error()
	if !strings.Contains(text, "\n") {
		return text
	}
	causes := []error{errors.Unwrap(err)}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	var before, after []string
	for _, cause := range causes {
		if cause != nil {
			before = append(before, cause.Error())
			after = append(after, withSemicolons(cause))
		}
	}
	if text == strings.Join(before, "\n") {
		return strings.Join(after, "; ")
	}
	for i := range before {
		text = strings.Replace(text, before[i], after[i], 1)
	}
	return text
}

// Args requires from least to most arguments, and names them when it refuses. A negative
// most is no limit.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("too few arguments for '%s'", cmd.Use)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("too many arguments for '%s'", cmd.Use)
		}
		return nil
	}
}
