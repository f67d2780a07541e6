package api

import (
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// outline renders a package's exported declarations as Go source.
type outline struct {
	pkg     *types.Package
	imports map[string]bool
	strings.Builder
}

// outlineOf returns the source, and the paths that it imports.
func outlineOf(pkg *types.Package) (source []byte, imports []string, err error) {
	o := &outline{pkg: pkg, imports: map[string]bool{}}
	for _, name := range pkg.Scope().Names() {
		if obj := pkg.Scope().Lookup(name); obj.Exported() {
			o.declare(obj)
		}
	}
	imports = slices.Sorted(maps.Keys(o.imports))
	source = fmt.Appendf(nil, "package %s\n\n", pkg.Name())
	for _, path := range imports {
		source = fmt.Appendf(source, "import %q\n", path)
	}
	source, err = format.Source(append(source, o.String()...))
	return source, imports, err
}

func (o *outline) line(format string, args ...any) { fmt.Fprintf(o, format+"\n", args...) }

func (o *outline) name(t types.Type) string {
	return types.TypeString(t, func(other *types.Package) string {
		if other == o.pkg {
			return ""
		}
		o.imports[other.Path()] = true
		return other.Name()
	})
}

// compilersName matches what export data calls an unnamed result, in a function that ranges over an iterator.
var compilersName = regexp.MustCompile(`#rv\d+ `)

func (o *outline) signature(f *types.Func) string {
	return f.Name() + compilersName.ReplaceAllString(strings.TrimPrefix(o.name(f.Type()), "func"), "")
}

func (o *outline) declare(obj types.Object) {
	switch obj := obj.(type) {
	case *types.Const:
		if basic, ok := obj.Type().(*types.Basic); ok && basic.Info()&types.IsUntyped != 0 {
			o.line("const %s = %s", obj.Name(), obj.Val().ExactString())
		} else {
			o.line("const %s %s = %s", obj.Name(), o.name(obj.Type()), obj.Val().ExactString())
		}
	case *types.Var:
		o.line("var %s %s", obj.Name(), o.name(obj.Type()))
	case *types.Func:
		o.line("func %s", o.signature(obj))
	case *types.TypeName:
		if named, ok := obj.Type().(*types.Named); ok {
			o.define(named)
		} else {
			o.line("type %s = %s", obj.Name(), o.name(types.Unalias(obj.Type())))
		}
	}
}

func (o *outline) define(t *types.Named) {
	switch under := t.Underlying().(type) {
	case *types.Struct:
		o.line("type %s struct {", o.name(t))
		o.fields(under)
		o.line("}")
	case *types.Interface:
		o.line("type %s interface {", o.name(t))
		for method := range under.Methods() {
			o.line("%s", o.signature(method))
		}
		o.line("}")
	default:
		o.line("type %s %s", o.name(t), o.name(under))
	}
	methods := slices.SortedFunc(t.Methods(), func(a, b *types.Func) int { return strings.Compare(a.Name(), b.Name()) })
	for _, method := range methods {
		if method.Exported() {
			o.line("func (%s) %s", o.name(method.Signature().Recv().Type()), o.signature(method))
		}
	}
}

// fields leaves out what is unexported, but for its effect on ==.
func (o *outline) fields(s *types.Struct) {
	canCompare := true
	for field := range s.Fields() {
		switch {
		case !field.Exported():
			canCompare = canCompare && types.Comparable(field.Type())
		case field.Embedded():
			o.line("%s", o.name(field.Type()))
		default:
			o.line("%s %s", field.Name(), o.name(field.Type()))
		}
	}
	if !canCompare {
		o.line("_ [0]func()")
	}
}
