package cli

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var (
	// leadingVariable matches $HOME and %APPDATA% as a path's first element.
	leadingVariable = regexp.MustCompile(`^(\$\{?\w+\}?|%\w+%)([/\\]|$)`)
	// takesPaths matches the usage line of a command that has a path among its arguments.
	takesPaths = regexp.MustCompile(`\b(FILE|DIR|PATH|PLAN|STORE|SOURCE|properties)\b`)
)

// ExpandPath replaces a leading ~ or ~USER with the home directory. A shell does that only for some
// arguments, and never within a file. It refuses a path that begins with a variable, which would otherwise
// become a directory of that name.
//
// If something exists under the literal name, it may be a broker's data, and is never ignored. The literal
// path is then returned if it cannot be expanded, and is refused as ambiguous if it can.
func ExpandPath(path string) (string, error) {
	variable := leadingVariable.MatchString(path)
	if !variable && !strings.HasPrefix(path, "~") {
		return path, nil
	}
	expanded := ""
	err := fmt.Errorf("%q begins with a variable, which is not expanded: write the full path", path)
	if !variable {
		expanded, err = inHome(path)
	}
	if _, missing := os.Lstat(path); missing != nil {
		return expanded, err
	}
	if err != nil {
		return path, nil
	}
	return "", fmt.Errorf("%q could be %s, or %s, which exists here: write one of those", path, expanded, "./"+path)
}

// inHome expands a path that begins with a tilde.
func inHome(path string) (string, error) {
	name, rest, _ := strings.Cut(filepath.ToSlash(path[1:]), "/")
	home, err := homeOf(name)
	if err != nil {
		return "", fmt.Errorf("%q begins with a home directory that cannot be found (%w): write the full path", path, err)
	}
	return filepath.Join(home, rest), nil
}

func homeOf(name string) (string, error) {
	if name == "" {
		return os.UserHomeDir()
	}
	u, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return u.HomeDir, nil
}

// expandPaths applies [ExpandPath] to whatever a command's help calls a path: the flags
// whose value is a FILE or a DIR, and the arguments.
func expandPaths(cmd *cobra.Command, args []string) error {
	var flags []*pflag.Flag
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if value, _ := pflag.UnquoteUsage(f); value == "FILE" || value == "DIR" {
			flags = append(flags, f)
		}
	})
	for _, f := range flags {
		path, err := ExpandPath(f.Value.String())
		if err == nil && path != f.Value.String() {
			err = f.Value.Set(path)
		}
		if err != nil {
			return Usagef("--%s: %w", f.Name, err)
		}
	}
	if !takesPaths.MatchString(cmd.Use) {
		return nil
	}
	for i, arg := range args {
		path, err := ExpandPath(arg)
		if err != nil {
			return WithCode(Usage, err)
		}
		args[i] = path
	}
	return nil
}
