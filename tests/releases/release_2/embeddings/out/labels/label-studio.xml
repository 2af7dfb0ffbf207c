<View>
  <Text name="text" value="$text" />
  <Choices name="label" toName="text" choice="single">
    <Choice value="cat" />
    <Choice value="dog" />
    <Choice value="éléphant" />
  </Choices>
</View>