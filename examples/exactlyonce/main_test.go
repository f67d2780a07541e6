package main

func Example() {
	main()
	// Output:
	// ordered a bicycle
	//   invoice for a bicycle
	// ordered a bell
	//   invoice for a bicycle
	//   invoice for a bell
}
